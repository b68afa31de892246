"""Fitting each model kind from summed statistics. A kind's module registers its trainer as it is imported here."""

from importlib import import_module
from pkgutil import walk_packages

from fedntcp_server.training.trainer import trainer_for

__all__ = ["trainer_for"]

for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
