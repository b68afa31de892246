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
from fedntcp_client.study.group import Group, keep_group_secret, kept_group_secret
from fedntcp_client.study.imputer import Imputer
from fedntcp_client.study.run import Run
from fedntcp_client.study.sealing import Sealer
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.outcomes.judged import Judged
from fedntcp_common.outcomes.likelihoods import PatientLikelihood
from fedntcp_common.outcomes.observed import Grades, Outcomes
from fedntcp_common.procedures.forms import Form
from fedntcp_common.protocol.masking import derive_key
from fedntcp_common.protocol.requests.base import Fold, Part
from fedntcp_common.protocol.requests.ranks import Column
from fedntcp_common.protocol.requests.site_groups import GroupFacts
from fedntcp_common.protocol.rounds import DepartureError, RefusalCode, RefusalError, Round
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
        self.group = group = Group.of(approval.study, approval.site)
        self.name = group.name if group else approval.site
        """As requests have it."""
        self.facts: GroupFacts | None = None
        """Of its group, once that is formed."""
        self.min_count = approval.privacy.min_count
        self.min_count_alone = 1 if group else self.min_count
        """For the rules that a site applies to its own share of a masked sum. A member leaves them to its group."""
        self._shard_secret = shard_secret(keys)
        self.weight_in_means = 2 ** (0.5 * self._uniform("weight")) if group else 1.0
        """A factor on the site's patients where it gives a mean of its own, so that no member's count shows."""
        self.site_file = site
        self.cohort = cohort
        self.status = "full" if group else status_of(cohort, approval.privacy, approval.study, self.name)
        """Of what it is asked as. A group is asked only once it is known to be large enough."""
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
        self._forming_run = ""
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
        if self.facts and isinstance(self.cohort.outcomes, Grades):
            return self.facts.coarsened(self.cohort.outcomes)
        return self.cohort.outcomes.coarsened(1 if self.approval.privacy.allow_inferable_counts else self.min_count)

    @cached_property
    def unjudged(self) -> tuple[int | None, ...]:
        """Where the site takes no part in validation: at some grades, or (None) for the study's own outcome."""
        if self.facts:
            return self.facts.unjudged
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
        if len(set(part.sites)) < 2 and not self.group:
            raise RefusalError(RefusalCode.WEAKER_PRIVACY)

    def is_own_group(self, part: Part) -> bool:
        return part.sites == (self.name,) and self.group is not None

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
        if self.arrays.discard() or (
            self._run and (self._run.is_mid_round or (self._run.name, self._run.terms) != (batch.run, batch.terms))
        ):
            self._run = self._fits = None
        if batch.participants and not self.approval.study.needs.segmentation:
            self._run = self._run or Run(self.study, batch, self.arrays)
            self._run.round = round_digest
            for totals in batch.totals:
                self.totals.add(totals)
            if self.group and batch.is_forming:
                keep_group_secret(self.arrays, batch.run, self.sealer.shared_seed(batch))
            elif self.group:
                self._join_group(self.group, batch)

    def _join_group(self, group: Group, batch: Round) -> None:
        """Another member's new approval can change the facts, and with them how fits see the outcomes."""
        if (forming_run := batch.forming_run(group.members)) != self._forming_run:
            self.facts = group.facts(self.study, VerifiedTotals(self.arrays, forming_run))
            self._forming_run = forming_run
            for name in ("outcomes", "unjudged", "shards"):
                vars(self).pop(name, None)
            for worked_out in (self.worked_out, self._judged, self._likelihoods, self._shard_sets):
                worked_out.clear()
        if any(batch.participants[site].unjudged != self.unjudged for site in group.members):
            raise DepartureError("it misstated where this site's group takes part in validation")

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
        seed = self.secret(purpose, str(self.study.seed))
        if not self.facts:
            return Shards(outcome, seed)
        # The members' short shards form one. If that is still short, each member's first full one joins it.
        joint = np.bincount(self.shard_of_patient) < self.min_count
        for side in (False, True):
            if self.facts.has("short shards are few", side):
                joint[np.flatnonzero(outcome == side)[:1]] = True
        return Shards(outcome, seed, joint, self.group_secret("folds"))

    def coarse_counts(self, counts: Ints) -> Floats:
        """To a multiple of `min_count`. Members would each round a few to none, so they add as much noise instead."""
        if not self.group:
            return np.asarray(np.rint(counts / self.run.min_count) * self.run.min_count)
        noise = np.array([self._uniform("count", str(count)) for count in counts.tolist()])
        return np.asarray(counts + noise * self.run.min_count / len(self.group.members) ** 0.5)

    def group_secret(self, *purpose: str) -> bytes:
        """All members have it, and the coordinator does not."""
        return derive_key(kept_group_secret(self.arrays, self._forming_run), *purpose)

    def _uniform(self, *purpose: str) -> float:
        """From -0.5 to 0.5."""
        return int.from_bytes(self.secret(*purpose)) / 2**256 - 0.5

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
        values = self.cohort.columns.get(predictor := parse_term(column.term).predictor(column.dose))
        selects = any(
            getattr(spec, key, None)
            for spec in self.study.models.values()
            for key in ("max_correlation", "unplaced_splines")
        )
        if values is None or (column.imputed and not (selects and self.study.needs.imputed)):
            raise RefusalError(RefusalCode.OUTSIDE_STUDY)
        values = self.column(column) if column.imputed else values
        if self.facts:
            described = column.imputed or self.facts.describes(predictor, column.set_aside == "by_outcome")
            return self.selected(~np.isnan(values) & described)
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
