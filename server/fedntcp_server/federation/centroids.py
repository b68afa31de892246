"""The training sites' block centroids: all that NCA, nearest neighbours and forests see of the patients."""

from dataclasses import dataclass, replace

import numpy as np

from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.classifiers import BlockCentroids
from fedntcp_common.protocol.shards import Shards
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.federation import BadReplyError, Federation


@dataclass(frozen=True)
class Points:
    """One row for each block, or for each of its glands."""

    terms: tuple[str, ...]
    values: Floats
    outcome: Bools
    patients: Ints
    block: Ints

    def only(self, rows: Bools) -> "Points":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("values", "outcome", "patients", "block")})

    def scaling(self) -> tuple[Floats, Floats]:
        """The centre and the scale of each term. A constant gets a scale so large that it drops out."""
        centres, sds = self.values.mean(axis=0), self.values.std(axis=0)
        constant = sds <= 1e-12 * np.abs(centres)
        return np.where(constant, self.values[0], centres), np.where(constant, 1e300, sds)

    def standardised(self) -> Floats:
        centres, scales = self.scaling()
        return (self.values - centres) / scales


class CentroidTable:
    def __init__(self, asked: tuple[Inputs, ...], federation: Federation, replies: dict[str, BlockCentroids]) -> None:
        columns = [(term, inputs.dose) for inputs in asked for term in inputs.terms]
        for site, reply in replies.items():
            if not _is_well_formed(reply, len(columns)):
                raise BadReplyError(site)
        self._column = {column: index for index, column in enumerate(columns)}
        self._replies = replies
        self._participants = federation.participants
        self._shards = {
            site: Shards(reply.shard_outcomes, bytes.fromhex(reply.fold_seed)) for site, reply in replies.items()
        }
        self._means = np.vstack([reply.means for reply in replies.values()])
        self._sizes = np.concatenate([reply.sizes for reply in replies.values()])
        self._outcome = np.concatenate([reply.shard_outcomes[reply.shards] for reply in replies.values()])
        self._blocks: dict[Part, Ints] = {}

    def points(self, part: Part, inputs: Inputs) -> Points:
        if part not in self._blocks:
            inside = [
                self._shards[site].within(part.folds, self._participants[site].first_fold)[reply.shards]
                & (site in part.sites)
                for site, reply in self._replies.items()
            ]
            self._blocks[part] = np.flatnonzero(np.concatenate(inside))
        blocks, sides = self._blocks[part], inputs.sides()
        columns = [[self._column[term, side.dose] for term in side.terms] for side in sides]
        values = [self._means[blocks[:, None], own] for own in columns]
        rows = np.tile(blocks, len(sides))
        return Points(inputs.terms, np.vstack(values), self._outcome[rows], self._sizes[rows], rows)


def _is_well_formed(reply: BlockCentroids, columns: int) -> bool:
    blocks, shards = reply.sizes.size, reply.shard_outcomes.size
    arrays = (reply.means, reply.sizes, reply.shards, reply.shard_outcomes)
    expected = [("float64", (blocks, columns)), ("int64", (blocks,)), ("int64", (blocks,)), ("bool", (shards,))]
    return [(array.dtype.name, array.shape) for array in arrays] == expected and bool(
        np.isfinite(reply.means).all() and ((reply.shards >= 0) & (reply.shards < shards) & (reply.sizes > 0)).all()
    )
