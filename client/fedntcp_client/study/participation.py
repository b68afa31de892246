"""All that a site answers an approved study from: the frozen cohort, its shards, and the secrets."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.cohort.columns import Columns, Rows
from fedntcp_client.cohort.coverage import covered
from fedntcp_client.cohort.shards import random_shards, shard_secret
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.records.array_store import ArrayStore
from fedntcp_client.records.group_sizes import note_selection, note_sizes
from fedntcp_client.records.keys import SiteKeys
from fedntcp_client.records.released_sets import ReleasedSets
from fedntcp_client.records.totals import VerifiedTotals
from fedntcp_client.study.approval import Approval, status_of
from fedntcp_client.study.fits import Fits
from fedntcp_client.study.run import Run
from fedntcp_client.study.sealing import Sealer
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.requests.base import Fold, Part
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError, Round
from fedntcp_common.protocol.shards import Shards
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.terms import expand, parse_term


class Participation:
    def __init__(
        self, approval: Approval, site: SiteFile, cohort: Cohort, keys: SiteKeys, folder: Path, arrays: ArrayStore
    ) -> None:
        self.approval = approval
        self.name = approval.site
        self.min_count = approval.privacy.min_count
        self.site_file = site
        self.cohort = cohort
        self.status = status_of(cohort, approval.privacy, approval.study.trains_at(self.name))
        self.folder = folder
        """For what the site keeps between this approval's rounds."""
        self.arrays = arrays
        self.released_sets = ReleasedSets(cohort.patient_ids, self.arrays, folder)
        self.sealer = Sealer(approval, keys.mask)
        self.first_fold = (0, 0)
        self.pool = {self.name}
        """The sites with this one's role. Both are from the participants of the current round."""
        self._run: Run | None = None
        self._fits: Fits | None = None
        self._shard_secret = shard_secret(keys)
        self._shard_sets: dict[tuple[tuple[Fold, ...], tuple[int, int]], Bools] = {}

    @cached_property
    def study(self) -> ToxicityStudy:
        """What also serves a segmentation study reads `approval.study`, and neither `outcome` nor `columns`."""
        return self.approval.toxicity_study

    @cached_property
    def outcome(self) -> Bools:
        return self.cohort.outcome

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.cohort, self.study.inputs, self.study.all_variables, self.site_file.clinical)

    def begin(self, batch: Round, round_digest: str) -> None:
        """Before a new round is answered. Its totals have been verified."""
        if self.arrays.discard() or (self._run and (self._run.is_mid_round or self._run.terms != batch.terms)):
            self._run = self._fits = None
        if batch.participants and not self.approval.study.needs.segmentation:
            self._run = self._run or Run(self.study, batch, self.arrays)
            self._run.round = round_digest
            for totals in batch.totals:
                self.totals.add(totals)

    def end_round(self) -> None:
        if self._run:
            self._run.end_round()

    @property
    def run(self) -> Run:
        assert self._run, "a segmentation study has none, nor a request to join"
        return self._run

    @property
    def fits(self) -> Fits:
        self._fits = self._fits or Fits(self.run)
        return self._fits

    @property
    def totals(self) -> VerifiedTotals:
        return self.run.totals

    @cached_property
    def shard_of_patient(self) -> Ints:
        study = self.study
        # Blocks of similar patients need large shards to choose from: just enough shards to fill the folds.
        most = max(study.inner_folds, study.folding.folds if study.folding else 0) if study.centroid_inputs else None
        stored = np.array(self.approval.shards) if self.approval.shards else None
        return random_shards(self.cohort.patient_ids, self.outcome, self.min_count, most, self._shard_secret, stored)

    @cached_property
    def shards(self) -> Shards:
        outcome = np.zeros(self.shard_of_patient.max() + 1, bool)
        outcome[self.shard_of_patient] = self.outcome
        purpose = "released folds" if self.study.centroid_inputs else "folds"
        return Shards(outcome, self.secret(purpose, str(self.study.seed)))

    def secret(self, *purpose: str) -> bytes:
        return derive_key(self._shard_secret, *purpose)

    def rows(self, part: Part) -> Rows:
        inside = self._shards_in(part.folds)[self.shard_of_patient] if part.folds else np.ones_like(self.outcome)
        return Rows(self.columns, np.flatnonzero(self.selected(inside)))

    def selected(self, inside: Bools) -> Bools:
        """Every choice of patients for an answer passes here, so that the ledger can say how few they were."""
        note_selection(self.outcome[inside])
        return inside

    def memberships(self, parts: Sequence[Part], at_once: int) -> Iterator[tuple[slice, Bools]]:
        """Runs of patients, each with whether they lie in each part. That has shape (parts, patients)."""
        here = np.array([[self.name in part.sites] for part in parts])
        shards = None
        if any(part.folds for part in parts):
            shards = here & np.array([self._shards_in(part.folds) for part in parts])
            note_sizes((shards @ np.bincount(self.shard_of_patient)).tolist())
        for start in range(0, len(self.outcome), at_once):
            run = slice(start, start + at_once)
            yield run, here if shards is None else shards.take(self.shard_of_patient[run], axis=1)

    def logits(self, name: str) -> Floats:
        """One for every patient; NaN where no model scored the patient."""
        logits = self.arrays.get(f"scores/{name}")
        if logits is None:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return logits

    def covered(self, column: Column) -> Bools:
        """The patients that a variable's summaries cover: those with a value, less any who are set aside."""
        values = self.cohort.columns.get(parse_term(column.term).predictor(column.dose))
        if values is None:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        inside = covered(~np.isnan(values), self.outcome, column.set_aside, self.min_count, self.secret("set aside"))
        return self.selected(inside)

    def levels(self, column: Column) -> Ints:
        """Each patient's level of a variable with levels, or of a term that is 0 or 1; -1 if not covered."""
        indicators, inside = expand(column.term, self.study.all_variables), self.covered(column)
        values = np.column_stack([self.columns.column(term, column.dose) for term in indicators])
        if not np.isin(values[inside], (0, 1)).all():
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return np.where(inside, values @ np.arange(1, len(indicators) + 1), -1).astype(np.int64)

    def _shards_in(self, folds: tuple[Fold, ...]) -> Bools:
        if (inside := self._shard_sets.get(key := (folds, self.first_fold))) is None:
            self._check_folds(folds)
            inside = self._shard_sets[key] = self.shards.within(*key)
        return inside

    def _check_folds(self, folds: tuple[Fold, ...]) -> None:
        if not self.study.trains_at(self.name):
            raise RefusalError(RefusalCode.VALIDATION_ONLY)
        outer = self.study.folding
        for depth, fold in enumerate(folds):
            is_outer = depth == 0 and outer and fold.count == outer.folds and fold.repeat < outer.repeats
            is_inner = fold.count == self.study.inner_folds and fold.repeat == 0
            if not (is_outer or is_inner) or fold.index >= fold.count:
                raise RefusalError(RefusalCode.OUTSIDE_STUDY)


def require_pooling(part: Part) -> None:
    """For what may only leave under a mask: one site alone has none."""
    if len(set(part.sites)) < 2:
        raise RefusalError(RefusalCode.WEAKER_PRIVACY)
