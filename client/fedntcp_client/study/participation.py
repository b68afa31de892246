"""All that a site answers an approved study from: the frozen cohort, its shards, and the secrets."""

from collections.abc import Hashable, Sequence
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
from fedntcp_client.study.imputer import Imputer
from fedntcp_client.study.run import Run
from fedntcp_client.study.sealing import Sealer
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.outcomes.likelihoods import PatientLikelihood
from fedntcp_common.outcomes.observed import Outcomes
from fedntcp_common.procedures.forms import Form
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.requests.base import Fold, Part
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.rounds import RefusalCode, RefusalError, Round
from fedntcp_common.protocol.shards import Shards
from fedntcp_common.statistics.arrays import Bools, Floats, Ints
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_common.variables.inputs import Inputs
from fedntcp_common.variables.terms import expand, parse_term


class Participation:
    def __init__(
        self, approval: Approval, site: SiteFile, cohort: Cohort, keys: SiteKeys, folder: Path, arrays: ArrayStore
    ) -> None:
        self.approval = approval
        self.name = approval.site
        self.min_count = approval.privacy.min_count
        self.min_count_alone = self.min_count
        """For the rules that a site applies to its own share of a masked sum. A member leaves them to its group."""
        self.weight_in_means = 1.0
        """A factor on the site's patients where it gives a mean of its own, so that no member's count shows."""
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
        self.worked_out: dict[Hashable, object] = {}
        """What several answers share, and can be worked out again after a restart."""
        self._judged: dict[int | None, Judged] = {}
        self._likelihoods: dict[Form, PatientLikelihood] = {}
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
    def outcomes(self) -> Outcomes:
        """As fits may see them."""
        assert self.cohort.outcomes
        return self.cohort.outcomes.coarsened(1 if self.approval.privacy.allow_inferable_counts else self.min_count)

    @cached_property
    def unjudged(self) -> tuple[int | None, ...]:
        """Where the site takes no part in validation: at some grades, or (None) for the study's own outcome."""
        assert self.cohort.outcomes
        outcomes, grades = self.cohort.outcomes, self.study.endpoint.other_grades(self.study.all_variables)
        return tuple(
            grade
            for grade in (None, *grades)
            if not (outcomes.can_be_judged(self.min_count, grade) and (grade is None or self.status == "full"))
        )

    def judging(self, grade: int | None) -> list[str]:
        """The sites that are validated together at a grade, or for the study's own outcome."""
        return sorted(site for site in self.pool if grade not in self.run.unjudged[site])

    def is_validation_pool(self, part: Part) -> bool:
        grades = (None, *self.study.endpoint.other_grades(self.study.all_variables))
        return any(sorted(part.sites) == self.judging(grade) for grade in grades)

    def require_pooling(self, part: Part) -> None:
        """For what may only leave under a mask: one site alone has none."""
        require_pooling(part)

    def is_own_group(self, part: Part) -> bool:
        return part.sites == (self.name,) and self.name != self.approval.site

    def judged(self, grade: int | None = None, among: Bools | None = None) -> Judged:
        """Some of the patients are weighted by their own censoring."""
        if grade in self.unjudged or grade not in (None, *self.study.endpoint.other_grades(self.study.all_variables)):
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)
        if among is not None and not among.all():
            return self.outcomes.only(among).judged(grade)
        if grade not in self._judged:
            self._judged[grade] = self.outcomes.judged(grade)
        return self._judged[grade]

    def likelihood(self, form: Form) -> PatientLikelihood:
        if form not in self._likelihoods:
            self._likelihoods[form] = form.likelihood(self.outcomes)
        return self._likelihoods[form]

    @cached_property
    def columns(self) -> Columns:
        """As they were recorded."""
        return self._columns_of(self.cohort)

    @cached_property
    def imputer(self) -> Imputer:
        return Imputer(self.cohort, self.study, self._columns_of, self.secret)

    @property
    def completed(self) -> Columns:
        """As the models see them: where values are missing, with one imputation that owes nothing to the outcome."""
        return self.imputer.without_outcome(self.run).first if self.imputer.is_needed else self.columns

    def design(self, inputs: Inputs) -> Floats:
        """Of all patients, with shape (glands, patients, terms)."""
        return self.completed.matrix(inputs).reshape(inputs.glands, len(self.outcome), len(inputs.terms))

    def designs(self, inputs: Inputs, part: Part) -> list[Floats]:
        """All patients' terms for a fit to some of them, once for each gland and imputation. A fit takes their mean."""
        if not self.imputer.is_needed:
            return list(self.design(inputs))
        imputations = self.imputer.for_fit(self.run, part, self.index(part))
        return [own for each in imputations.designs(inputs, self.design(inputs)) for own in each]

    def predicted(self, model: Fitted, rows: Rows) -> Floats:
        """The logit of each patient's risk, which is the mean over the imputations."""
        return (
            self.imputer.without_outcome(self.run).logits(model, rows.index)
            if self.imputer.is_needed
            else model.logit(rows)
        )

    def column(self, column: Column) -> Floats:
        """One value for each patient. Only `covered` says whose may be used."""
        return (self.completed if column.imputed else self.columns).column(column.term, column.dose)

    def _columns_of(self, cohort: Cohort) -> Columns:
        return Columns(cohort, self.study.inputs, self.study.all_variables, self.site_file.clinical)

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
        assert self.cohort.outcomes
        classes = self.cohort.outcomes.classes(self.min_count)
        return random_shards(self.cohort.patient_ids, classes, self.min_count, most, self._shard_secret, stored)

    @cached_property
    def shards(self) -> Shards:
        outcome = np.zeros(self.shard_of_patient.max() + 1, bool)
        outcome[self.shard_of_patient] = self.outcome
        purpose = "released folds" if self.study.centroid_inputs else "folds"
        return Shards(outcome, self.secret(purpose, str(self.study.seed)))

    def coarse_counts(self, counts: Ints) -> Floats:
        return np.asarray(np.rint(counts / self.run.min_count) * self.run.min_count)

    def group_secret(self, *purpose: str) -> bytes:
        return derive_key(self._shard_secret, *purpose)

    def secret(self, *purpose: str) -> bytes:
        return derive_key(self._shard_secret, *purpose)

    def index(self, part: Part) -> Ints:
        inside = self._shards_in(part.folds)[self.shard_of_patient] if part.folds else np.ones_like(self.outcome)
        return np.flatnonzero(self.selected(inside))

    def rows(self, part: Part) -> Rows:
        return Rows(self.completed, self.index(part))

    def selected(self, inside: Bools) -> Bools:
        """Every choice of patients for an answer passes here, so that the ledger can say how few they were."""
        note_selection(self.outcome[inside])
        return inside

    def memberships(self, parts: Sequence[Part]) -> Bools:
        """Whether each patient lies in each of some parts of this site. It has shape (parts, patients)."""
        if not any(part.folds for part in parts):
            return np.ones((len(parts), len(self.outcome)), bool)
        shards = np.array([self._shards_in(part.folds) for part in parts])
        note_sizes((shards @ np.bincount(self.shard_of_patient)).tolist())
        return shards.take(self.shard_of_patient, axis=1)

    def logits(self, name: str) -> Floats:
        """One for every patient; NaN where no model scored the patient."""
        logits = self.arrays.get(f"scores/{name}")
        if logits is None:
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        return logits

    def covered(self, column: Column) -> Bools:
        """The patients that a variable's summaries cover: those with a value, less any who are set aside."""
        values = self.cohort.columns.get(parse_term(column.term).predictor(column.dose))
        selects = any(getattr(spec, "max_correlation", None) for spec in self.study.models.values())
        if values is None or (column.imputed and not (selects and self.study.needs.imputed)):
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        values = self.column(column) if column.imputed else values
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
