"""Fitting each model kind from summed statistics. Importing a kind's module registers its trainer."""

from fedntcp_server.training import logistic
from fedntcp_server.training.networks import classifier
from fedntcp_server.training.trainer import trainer_for

__all__ = ["classifier", "logistic", "trainer_for"]
