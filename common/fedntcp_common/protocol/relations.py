"""Requests that find terms which follow from others, in all of a fit's patients or in all but a few."""

from typing import Self

from pydantic import model_validator

from fedntcp_common.models.base import Inputs
from fedntcp_common.protocol.request import CountCheck, Reply, Shapes
from fedntcp_common.protocol.sparseness import SparsenessCheck
from fedntcp_common.protocol.training import DesignRequest
from fedntcp_common.protocol.wire import Array

APART = 5.0
"""A patient stands apart if its residual is so many times the root of the others' summed squares."""
GROUP_SIZES = (1, 4)
"""The most patients who stand apart together. The larger also removes a site's few carriers of a term, which can hide
a relation that the smaller still shows."""


class SketchSums(Reply):
    """Random mixtures of the training patients of a fit, which show whether a predictor follows from others."""

    mixtures: Array
    """For each mixture, the sum of each predictor, with a secret random weight for each patient and no outcome."""


class Sketch(DesignRequest[SketchSums]):
    """It has the rank of the design. Unlike the information, two sketches cannot be subtracted."""

    kind = "sketch"
    reply = SketchSums

    def shapes(self) -> Shapes:
        columns = 1 + len(self.inputs.terms)
        return {"mixtures": (columns + 1, columns)}


class CoreSketches(DesignRequest[SketchSums]):
    """For each of `GROUP_SIZES`, a sketch of the sites' cores: their patients without those who stand apart there."""

    kind = "core_sketches"
    reply = SketchSums

    def shapes(self) -> Shapes:
        columns = 1 + len(self.inputs.terms)
        return {"mixtures": (len(GROUP_SIZES), columns + 8, columns)}  # the spare rows measure what rounding leaves


class CoresAreIdle(CountCheck):
    """Two answers: does nobody stand apart at any site? Does no site keep a core? Either spares the sketches."""

    kind = "cores_are_idle"
    of_folds = True

    inputs: Inputs
    centres: Array
    scales: Array

    def tables(self) -> tuple[int, int]:
        return 2, 1

    def small_counts(self, min_count: int) -> range:
        return range(1)


class RelationsAreBroken(SparsenessCheck):
    """For each weighted sum of the terms: does its size pass 1 in a few patients alone?"""

    kind = "relations_are_broken"

    weights: Array
    """A row for each sum, with the constant first."""

    @model_validator(mode="after")
    def _fits_the_terms(self) -> Self:
        terms = len(self.inputs.terms)
        if self.weights.shape[1:] != (1 + terms,) or len(self.weights) > len(GROUP_SIZES) * terms:
            raise ValueError("the weights do not fit the terms")
        return self

    def tables(self) -> tuple[int, int]:
        return len(self.weights), 1
