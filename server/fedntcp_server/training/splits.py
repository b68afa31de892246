"""The training and held-out parts that a study's validation needs."""

from fedntcp_common.protocol.requests.base import Part
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.results import StageName


def validation_splits(consortium: Consortium) -> dict[StageName, list[tuple[Part, Part]]]:
    study, sites = consortium.study, consortium.training
    splits: dict[StageName, list[tuple[Part, Part]]] = {}
    if folding := study.folding:
        repeats = (consortium.all_training.split(folding.folds, repeat) for repeat in range(folding.repeats))
        splits["cross_validated"] = [fold for folds in repeats for fold in folds]
    if study.leave_one_site_out:
        splits["held_out"] = [
            (Part(sites=tuple(other for other in sites if other != site)), Part(sites=(site,))) for site in sites
        ]
    return splits


def held_out_sets(consortium: Consortium, part: Part) -> list[tuple[Part, ...]]:
    """For each split that led to a training part, all its held-out parts. Their sums follow by subtraction."""
    sets = []
    if part.sites != consortium.training:
        sets.append(tuple(Part(sites=(site,)) for site in consortium.training))
    for depth, fold in enumerate(part.folds):
        parent = Part(sites=part.sites, folds=part.folds[:depth])
        sets.append(tuple(held_out for _, held_out in parent.split(fold.count, fold.repeat)))
    return sets
