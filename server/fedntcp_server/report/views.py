"""The results as the sections walk through them: one model in one stage at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from fedntcp_common.dosimetry.features import Feature, parse_feature
from fedntcp_common.io.words import quoted
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.variables.declarations import predictor
from fedntcp_server.report.blocks import Block, Collapsible
from fedntcp_server.report.charts.styles import SERIES, Style
from fedntcp_server.report.charts.svg import FULL_WIDTH
from fedntcp_server.results import STAGES, Metrics, ModelResult, Results, Stage, StageName

T = TypeVar("T")

STAGE_TITLES: dict[StageName, str] = {
    "external": "External validation",
    "cross_validated": "Cross-validation",
    "held_out": "Leave-one-site-out validation",
    "apparent": "Apparent performance",
}
POOLED = "All sites (pooled)"
"""No site can have this name."""
FEW_MODELS = 3
"""With more, each model's detail starts collapsed."""


@dataclass(frozen=True)
class View:
    name: str
    model: ModelResult
    stage_name: StageName
    stage: Stage
    overlay: int
    """Models with one number are drawn over each other."""
    style: Style
    """The same in every figure."""

    @property
    def stage_title(self) -> str:
        if self.stage_name == "held_out" and not self.model.learns:
            return "External validation at the training sites"
        return STAGE_TITLES[self.stage_name]

    @property
    def is_external(self) -> bool:
        """A fixed model learned nothing from the sites that train the study's other models."""
        return self.stage_name == "external" or not self.model.learns

    @property
    def title(self) -> str:
        return f"{quoted(self.name)} ({self.stage_title.lower()})"

    @property
    def quantity(self) -> str:
        """What the model's output may be called."""
        return "score" if self.model.output == "score" else "risk"

    @property
    def has_result(self) -> bool:
        return any(metrics.auc is not None for metrics in self.places.values())

    @property
    def places(self) -> dict[str, Metrics]:
        """The pool and each site. A lone site is its own pool."""
        return self.stage.sites if len(self.stage.sites) == 1 else {POOLED: self.stage.pooled} | self.stage.sites

    def keyed(self) -> Iterator[tuple[dict[str, object], Metrics]]:
        """The pool's and each site's metrics, after the CSV columns that identify them."""
        for site, metrics in ((None, self.stage.pooled), *self.stage.sites.items()):
            yield self.key | {"scope": "site" if site else "pooled", "site": site}, metrics

    @property
    def key(self) -> dict[str, object]:
        return {"model": self.name, "stage": self.stage_name}


def joined_sites(results: Results) -> list[str]:
    """Those whose patients are in the results, the training sites first."""
    return [site for pool in results.pools.values() for site in pool.sites]


def all_views(results: Results) -> list[View]:
    alike: dict[int | None, list[str]] = {}
    for name, model in results.models.items():
        alike.setdefault(model.connectivity if len(results.models) > len(SERIES) else None, []).append(name)
    overlays = (batch for names in alike.values() for batch in batches(names, len(SERIES)))
    looks = {name: (number, SERIES[i]) for number, names in enumerate(overlays) for i, name in enumerate(names)}
    models = results.models.items()
    return [View(name, model, *stage, *looks[name]) for name, model in models for stage in model.stages().items()]


def shown_views(results: Results) -> list[View]:
    """Apparent results get figures only where nothing better describes the training sites."""
    views = all_views(results)
    validated = {view.name for view in views if view.stage_name in ("cross_validated", "held_out") and view.has_result}
    return [view for view in views if view.stage_name != "apparent" or view.name not in validated]


def primary_views(results: Results) -> list[View]:
    """For each model, its most independent stage that has a result."""
    chosen: dict[str, View] = {}
    for view in all_views(results):
        if view.name not in chosen or (view.has_result and not chosen[view.name].has_result):
            chosen[view.name] = view
    return list(chosen.values())


def judges_risks(results: Results, view: View) -> bool:
    """Whether the sample has its population's event rate, and the model gives risks to compare with it."""
    return view.quantity == "risk" and not why_rate_is_biased(results)


def why_rate_is_biased(results: Results) -> str | None:
    if results.settings.design == "case-control":
        return "the sampling sets the event rate"
    if isinstance(outcome := results.settings.outcome, Endpoint) and outcome.keep_early_events:
        return "patients with short follow-up were kept only if they had an event"
    return None


def by_stage(views: Sequence[View]) -> dict[str, list[View]]:
    """Under each stage's title, the most independent first."""
    stages: dict[str, list[View]] = {}
    for view in sorted(views, key=lambda view: STAGES.index(view.stage_name)):
        stages.setdefault(view.stage_title, []).append(view)
    return stages


def by_overlay(views: Sequence[View]) -> list[list[View]]:
    return [[view for view in views if view.overlay == number] for number in sorted({view.overlay for view in views})]


def by_connectivity(views: Sequence[View]) -> dict[str, list[View]]:
    groups: dict[str, list[View]] = {}
    for view in sorted(views, key=lambda view: view.model.connectivity or math.inf):
        heading = f"Connectivity {view.model.connectivity}" if view.model.connectivity else "Other models"
        groups.setdefault(heading, []).append(view)
    return groups


def collapsed_by_model(results: Results, build: Callable[[View], Iterable[Block]]) -> list[Block]:
    blocks: dict[str, list[Block]] = {name: [] for name in results.models}
    for view in shown_views(results):
        blocks[view.name] += build(view)
    opened = len(blocks) <= FEW_MODELS
    return [Collapsible(f"Model {quoted(name)}, by site", own, open=opened) for name, own in blocks.items() if own]


@lru_cache(maxsize=4096)
def feature_of(name: str) -> Feature | None:
    """None for a clinical variable, even one that resembles a dose metric."""
    return parse_feature(name) if predictor(name, "eqd2").dose else None


def cluster_of(name: str) -> Feature | None:
    feature = feature_of(name)
    return feature if feature and feature.metric.kind == "cluster" else None


def panel_pages(places: Sequence[str]) -> list[tuple[Sequence[str], float]]:
    """The places of each figure, so that it fits a sheet of paper, and the width of its panels."""
    across = 3 if len(places) in (1, 2, 3, 5, 6) else 4 if len(places) <= 12 else 5
    return [(page, FULL_WIDTH / across) for page in batches(places, 25)]


def batches(items: Sequence[T], most: int) -> list[Sequence[T]]:
    """As few as can be, of nearly equal size."""
    count = -(-len(items) // most)
    return [items[-(-len(items) * i // count) : -(-len(items) * (i + 1) // count)] for i in range(count)]
