"""The results as the sections walk through them: each model in each validation, and the models in order of merit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fedntcp_common.io.lists import listed
from fedntcp_common.outcomes.endpoint import as_endpoint
from fedntcp_server.report.charts import STYLES, Style
from fedntcp_server.report.labels import Labels
from fedntcp_server.report.wording import capitalised
from fedntcp_server.results import STAGES, Metrics, ModelResult, PairedTest, Results, Role, Stage, StageName

T = TypeVar("T")

STAGE_TITLES: dict[StageName, str] = {
    "external": "External validation",
    "cross_validated": "Cross-validation",
    "held_out": "Leave-one-site-out validation",
    "apparent": "Apparent performance",
}
POOLED = "All sites (pooled)"
"""No site can have this name."""
MAIN_MODELS = len(STYLES)
"""The main part shows so many, from the best."""


@dataclass(frozen=True, eq=False)
class View:
    """One model in one stage."""

    name: str
    model: ModelResult
    stage_name: StageName
    stage: Stage

    @property
    def title(self) -> str:
        if self.stage_name == "held_out" and not self.model.learns:
            return "External validation at the training sites"
        return STAGE_TITLES[self.stage_name]

    @property
    def role(self) -> Role:
        return "external" if self.stage_name == "external" else "training"

    @property
    def is_external(self) -> bool:
        """A fixed model learned nothing from the sites that train the study's other models."""
        return self.stage_name == "external" or not self.model.learns

    @property
    def is_independent(self) -> bool:
        """Whether the model that scored each patient was made without that patient."""
        if self.model.learns:
            return self.stage_name != "apparent"
        return self.stage.sites.keys().isdisjoint(self.model.saved.training_sites)

    @property
    def has_result(self) -> bool:
        return any(metrics.auc is not None for metrics in (self.stage.pooled, *self.stage.sites.values()))

    def keyed(self) -> Iterator[tuple[dict[str, object], Metrics]]:
        """The pool's and each site's metrics, after the CSV columns that identify them."""
        for site, metrics in ((None, self.stage.pooled), *self.stage.sites.items()):
            yield self.key | {"scope": "site" if site else "pooled", "site": site}, metrics

    @property
    def key(self) -> dict[str, object]:
        return {"model": self.name, "stage": self.stage_name}


class Overview:
    """What every section starts from."""

    def __init__(self, results: Results) -> None:
        self.results, self.labels = results, Labels(results)
        self.endpoint = as_endpoint(results.settings.outcome or results.outcome)
        self.sites = [site for pool in results.pools.values() for site in pool.sites]
        """Those whose patients are in the results, the training sites first."""
        self.by_model = {
            name: [View(name, model, *stage) for stage in model.stages().items()]
            for name, model in results.models.items()
        }
        self.views = [view for own in self.by_model.values() for view in own]
        self.primary = sorted((min(own, key=_weakness) for own in self.by_model.values()), key=_merit)
        """Each model in its most independent stage that has a result, the best first."""
        alike = [view for view in self.primary if view.role == self.primary[0].role]
        self.ranked = [view for view in alike if view.is_independent and view.stage.pooled.auc is not None]
        """Those that were validated on the same patients as the best."""
        self.leading = alike[:MAIN_MODELS]
        """Those of the main part."""
        self._tests = {(own.stage, own.first, own.second): own.pooled for own in results.comparisons}

    def use_of(self, role: Role) -> str:
        return "Surveyed" if self.results.survey else "Training" if role == "training" else "External validation"

    def style(self, view: View) -> Style:
        """A leading model has the same in every figure of the main part."""
        return STYLES[[own.name for own in self.leading].index(view.name)]

    def validations(self, name: str) -> list[View]:
        """The primary view, then the model's other independent ones."""
        first = next(view for view in self.primary if view.name == name)
        others = (view for view in self.by_model[name] if view.is_independent and view.has_result)
        return [first, *(view for view in others if view is not first)]

    def shown(self, name: str) -> list[View]:
        """Apparent results get figures only where nothing better describes the training sites."""
        views = self.by_model[name]
        validated = any(view.stage_name in ("cross_validated", "held_out") and view.has_result for view in views)
        return [view for view in views if view.stage_name != "apparent" or not validated]

    def by_site(self, name: str) -> list[View]:
        """One stage for each pool of sites. A site says most about a model that was made without it."""
        shown = self.shown(name)
        training = [view for view in shown if view.role == "training"]
        training.sort(key=lambda view: (not view.has_result, view.stage_name != "held_out"))
        return [view for view in shown if view.role == "external"] + training[:1]

    def by_grade(self, view: View) -> dict[str, Stage]:
        """An ordinal model's results at each grade, by its title, the mildest first. Empty for another model."""
        if not view.stage.grades:
            return {}
        endpoint, variables = self.endpoint, self.labels.variables
        stages = view.stage.grades | {endpoint.grade_name(endpoint.verdict_grade(variables), variables): view.stage}
        grades = ((grade, endpoint.grade_name(grade, variables)) for grade in endpoint.grades(variables))
        return {f"{capitalised(self.labels.grade(own))} or worse": stages[key] for own, key in grades if key in stages}

    def difference(self, view: View, other: View) -> PairedTest:
        """The AUC of `view` minus that of `other`. A fixed model is compared in the stage of one that learns."""
        stage = (view if view.model.learns else other).stage_name
        if view.model.learns and other.model.learns and view.stage_name != other.stage_name:
            return PairedTest(reason="The two models have results from different kinds of validation.")
        if test := self._tests.get((stage, view.name, other.name)):
            return test
        test = self._tests.get((stage, other.name, view.name), PairedTest(reason="The two models were not compared."))
        turned = {name: None if (own := getattr(test, name)) is None else -own for name in ("difference", "z")}
        return test.model_copy(update=turned | {"ci": test.ci and (-test.ci[1], -test.ci[0])})

    def judges_risks(self, view: View) -> bool:
        return not self.why_risks_are_not_judged(view)

    def why_risks_are_not_judged(self, view: View) -> str | None:
        """None if the sample has its population's event rate, and the model gives risks to compare with it."""
        if view.model.output == "score":
            return "the model gives scores, not risks"
        if self.results.settings.design == "case-control":
            return "the case-control sampling sets the event rate"
        if self.endpoint.keep_early_events:
            return "patients with short follow-up were kept only if they had an event"
        return None


def _weakness(view: View) -> tuple[bool, bool, int]:
    return not view.has_result, not view.is_independent, STAGES.index(view.stage_name)


def _merit(view: View) -> tuple[bool, bool, float, float]:
    pooled = view.stage.pooled
    unranked = not view.is_independent or pooled.auc is None
    return unranked, view.role != "external", -(pooled.auc or 0), pooled.brier or math.inf


def stages_in_words(views: Sequence[View]) -> str:
    """'cross-validation and external validation at the training sites'."""
    return listed(dict.fromkeys(view.title.lower() for view in views))


def pooled_in_words(views: Sequence[View]) -> str:
    """'external validation at west', or 'cross-validation, pooled over sites'."""
    first, *others = views[0].stage.sites
    return f"{stages_in_words(views)}, pooled over sites" if others else f"{stages_in_words(views)} at {first}"


def by_stage(views: Sequence[View]) -> dict[str, list[View]]:
    """Under each stage's title, the most independent first."""
    stages: dict[str, list[View]] = {}
    for view in sorted(views, key=lambda view: STAGES.index(view.stage_name)):
        stages.setdefault(view.title, []).append(view)
    return stages


def batches(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """As few as can be, of nearly equal size."""
    count = -(-len(items) // most)
    return [items[-(-len(items) * i // count) : -(-len(items) * (i + 1) // count)] for i in range(count)]
