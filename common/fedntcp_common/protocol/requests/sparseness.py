"""Blinded checks for terms that only a few patients have, whose sums would be those patients' values."""

from pydantic import Field

from fedntcp_common.protocol.requests.base import CountCheck
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import parse_term


class SparsenessCheck(CountCheck):
    """Its answer decides what a fit may use, so it can be asked of a fold. A count of zero shows nobody."""

    of_folds = True

    inputs: Inputs

    def small_counts(self, min_count: int) -> range:
        return range(1, min_count)


class TermsAreSparse(SparsenessCheck):
    """For each term: do a few patients alone differ from 0, from 1, or from their site's commonest value?

    For a level, a spline's term or an interaction, also: do a few alone, or nobody, lie in a group that it singles out
    together with the terms beside it? Such groups are the patients with none of the listed levels, those below the
    third knot, and the non-smoking women of `smoker:male`.
    """

    kind = "terms_are_sparse"

    by_outcome: bool
    below: int | None = Field(default=None, ge=2)
    """What counts as a few, if it is less than `min_count`."""
    first_levels: bool = Field(default=False, exclude_if=lambda asked: not asked)
    """Also for those who have none of the listed levels of a term's variable."""

    def tables(self) -> tuple[int, int]:
        return len(self.inputs.terms), (3 + self.first_levels) * (1 + self.by_outcome) + self.groups

    @property
    def groups(self) -> int:
        """The most that one of the terms singles out."""
        terms = () if self.by_outcome else map(parse_term, self.inputs.terms)
        return max((2 ** len(own.factors) for own in terms if own.is_composite or own.is_indicator), default=0)

    def small_counts(self, min_count: int) -> range:
        return range(1, min(self.below or min_count, min_count))


class TermsAreClose(SparsenessCheck):
    """A square of answers about pairs of terms.

    Above the diagonal: do two differ in a few patients alone? Below: do they add up to one in all but a few?
    """

    kind = "terms_are_close"

    def tables(self) -> tuple[int, int]:
        return len(self.inputs.terms) ** 2, 1


class TermsLackTies(CountCheck):
    """For each term: is there no site where many patients share one value of it while others differ?"""

    kind = "terms_lack_spikes"

    inputs: Inputs

    def tables(self) -> tuple[int, int]:
        return len(self.inputs.terms), 1

    def small_counts(self, min_count: int) -> range:
        return range(1)
