"""The list of model kinds. Each has its settings in the study file, and the equation that training gives."""

from fedntcp_common.models.forest import ForestEquation, ForestSpec
from fedntcp_common.models.knn import KnnEquation, KnnSpec
from fedntcp_common.models.logistic import LogisticEquation, LogisticSpec
from fedntcp_common.models.naive_bayes import NaiveBayesEquation, NaiveBayesSpec
from fedntcp_common.models.network import NetworkEquation
from fedntcp_common.models.network_specs import DenseNetSpec, RcnnSpec
from fedntcp_common.models.ordinal import OrdinalEquation, OrdinalSpec
from fedntcp_common.models.parametric import LkbEquation, LkbSpec
from fedntcp_common.models.survival import CoxEquation, CoxSpec, WeibullEquation, WeibullSpec
from fedntcp_common.models.svm import SvmEquation, SvmSpec

Specs = (
    LogisticSpec
    | CoxSpec
    | WeibullSpec
    | OrdinalSpec
    | LkbSpec
    | SvmSpec
    | KnnSpec
    | NaiveBayesSpec
    | ForestSpec
    | DenseNetSpec
    | RcnnSpec
)
"""Kind "published" comes on top of these: it holds a saved model with any of the equations."""

Equations = (
    LogisticEquation
    | LkbEquation
    | CoxEquation
    | WeibullEquation
    | OrdinalEquation
    | SvmEquation
    | KnnEquation
    | NaiveBayesEquation
    | ForestEquation
    | NetworkEquation
)
