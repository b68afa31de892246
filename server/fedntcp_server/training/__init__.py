"""Fitting each model kind from summed statistics. Importing a kind's module registers its trainer."""

from fedntcp_server.training import forest, knn, logistic, naive_bayes, svm
from fedntcp_server.training.networks import classifier
from fedntcp_server.training.trainer import trainer_for

__all__ = ["classifier", "forest", "knn", "logistic", "naive_bayes", "svm", "trainer_for"]
