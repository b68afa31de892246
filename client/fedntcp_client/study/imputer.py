"""How a site completes its patients for one study: with their outcome for a fit, and without it for all else."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from fedntcp_client.cohort.chained_equations import chained
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns
from fedntcp_client.cohort.imputations import Imputations, values_of
from fedntcp_client.study.run import Run
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.imputation import FewAreMissing, ImputationMoments
from fedntcp_common.protocol.rounds import DepartureError
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.imputation import Encoded, ImputationModel

FEWEST_OBSERVED = 20
"""With fewer values of a variable, a site imputes it from the other sites' sums."""
_KEPT_BYTES = 2**28


class Imputer:
    """The draws follow from the site's secret, so a restart gives the same ones."""

    def __init__(
        self,
        cohort: Cohort,
        study: ToxicityStudy,
        columns_of: Callable[[Cohort], Columns],
        secret: Callable[..., bytes],
    ) -> None:
        self._cohort, self._study, self._columns_of, self._secret = cohort, study, columns_of, secret
        self._encoding = study.encoding
        self._values = values_of(cohort, self._encoding)
        self.missing: Bools = np.isnan(self._values)
        self.is_needed = bool(self.missing.any())
        self._own = (~self.missing).sum(axis=0) >= min(FEWEST_OBSERVED, len(self._values))
        kept = max(_KEPT_BYTES // max(8 * study.imputations * self._values.size, 1), 2)
        self._chained = lru_cache(kept)(self._chained_anew)
        self._completed = lru_cache(kept)(self._completed_anew)

    @property
    def borrowed(self) -> list[Encoded]:
        return [own for own, is_own in zip(self._encoding.variables, self._own, strict=True) if not is_own]

    @cached_property
    def with_commonest(self) -> Columns:
        """For the checks of rare terms, which imputed patients must not help to pass."""
        values = self._values.copy()
        for column, missing in zip(values.T, self.missing.T, strict=True):
            known, counts = np.unique_counts(column[~missing])
            column[missing] = known[counts.argmax()] if known.size else 1
        return self._of(np.arange(len(values)), values[None]).first

    def without_outcome(self, run: Run) -> Imputations:
        """Of all the site's patients. No outcome enters, so it serves every fold."""
        return self._completed(run, None, np.arange(len(self._values)).tobytes())

    def for_fit(self, run: Run, part: Part, index: Ints) -> Imputations:
        """Of the site's patients in a training set, whose rows are `index`, from that set alone."""
        return self._completed(run, part if self.borrowed else Part(sites=()), index.tobytes())

    def own_columns(self, index: Ints) -> Floats:
        """Each imputation's columns, and the outcome's. A borrowed variable still has its gaps."""
        values, outcome = self._chained(index.tobytes(), True), self._outcome(index)
        return np.concatenate(
            [self._encoding.columns(values), np.broadcast_to(outcome, (len(values), *outcome.shape))], axis=-1
        )

    def _completed_anew(self, run: Run, part: Part | None, rows: bytes) -> Imputations:
        index = np.frombuffer(rows, np.int64)
        values = self._chained(rows, part is not None)
        if self.borrowed:
            model = self._pooled(run, Part(sites=run.parts.all_training.sites or run.sites))
            model = model if part is None else self._pooled(run, part, model)
            values = model.completed(
                values, self._random("borrowed", rows), None if part is None else self._outcome(index)
            )
        imputations = self._of(index, values)
        return imputations if part is None else self._with_few_held(imputations, run)

    def _with_few_held(self, imputations: Imputations, run: Run) -> Imputations:
        """A mean over imputations is a fraction among whole numbers, so an exact sum would show a lone patient's row.

        Where a few patients of the site lack a variable, they get one value. Where a few of all sites do, it is the
        one without the outcome, so that no two sums differ in them either.
        """
        check = FewAreMissing(part=run.parts.all_training, predictors=len(self._own))
        if (few_of_all := run.totals.small(check)) is None:
            raise DepartureError("it skipped the check of how many patients lack a variable")
        plain, few_here = self.without_outcome(run), self._own & (self.missing.sum(axis=0) < run.min_count)
        values = np.where(few_here, imputations.values[:1], imputations.values)
        held = plain.values[0, np.searchsorted(plain.rows, imputations.rows)]
        return replace(imputations, values=np.where(few_of_all, held, values))

    def _chained_anew(self, rows: bytes, with_outcome: bool) -> Floats:
        index = np.frombuffer(rows, np.int64)
        values = self._values[index]
        if not (self.missing[index] & self._own).any():
            return np.repeat(values[None], self._study.imputations if self.borrowed else 1, axis=0)
        if (self._own & self.missing[index].all(axis=0)).any():  # the folds held out all its values
            return self._chained(np.arange(len(self._values)).tobytes(), False)[:, index]
        further, random = self._outcome(index)[:, : None if with_outcome else 0], self._random(str(with_outcome), rows)
        return chained(self._encoding, values, self._own, further, self._study.imputations, random)

    def _pooled(self, run: Run, part: Part, wider: ImputationModel | None = None) -> ImputationModel:
        if (sums := run.totals.of(ImputationMoments.of(part, self._encoding))) is None:
            raise DepartureError("it went on without showing the sums that impute a variable which this site lacks")
        return sums.model(self._encoding, wider)

    def _of(self, index: Ints, values: Floats) -> Imputations:
        incomplete = self.missing[index].any(axis=1)
        return Imputations(self._cohort, self._encoding, self._columns_of, index[incomplete], values[:, incomplete])

    def _outcome(self, index: Ints) -> Floats:
        assert self._cohort.outcomes
        return self._cohort.outcomes.only(index).for_imputation()

    def _random(self, purpose: str, rows: bytes) -> np.random.Generator:
        return np.random.default_rng(
            int.from_bytes(self._secret("imputation", purpose, str(self._study.seed), rows.hex()))
        )
