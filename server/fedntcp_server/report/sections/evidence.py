"""What a model's independent validations show, in words. They follow from intervals, never from an estimate alone."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from statistics import NormalDist

from scipy.special import chdtrc

from fedntcp_common.io.lists import listed, some
from fedntcp_server.report.views import View
from fedntcp_server.results import Interval, Metrics, Stage

AUC_LIMITS = (0.6, 0.7, 0.8, 0.9)
AUC_WORDS = ("poor", "weak", "moderate", "good", "very good")
CLOSE_TO_ONE = (0.8, 1.25)
_FAULTS = {
    "oe_ratio_ci": ("too high on average", "too low on average"),
    "slope_ci": ("too extreme", "too close together"),
}


def discrimination_in_words(views: Sequence[View]) -> str:
    """The first view leads. Another is named where it disagrees."""
    first = views[0].stage.pooled.auc_ci
    if first is None:
        return "Discrimination cannot be judged: the AUC has no interval."
    sentences = [
        "It is not shown to rank patients better than chance."
        if first[0] <= 0.5
        else f"Discrimination is {_grade(first)}."
    ]
    for view in views[1:]:
        own = view.stage.pooled.auc_ci
        if own and own[0] > 0.5 and (first[0] <= 0.5 or own[0] > first[1] or own[1] < first[0]):
            sentences.append(f"In {view.stage_title.lower()}, discrimination is {_grade(own)}.")
        elif own and own[0] <= 0.5 < first[0]:
            sentences.append(f"In {view.stage_title.lower()}, it is not shown to rank patients better than chance.")
    if any(_is_heterogeneous(view.stage, "logit_auc") for view in views):
        sentences.append("Discrimination differs between sites.")
    return " ".join(sentences)


def calibration_in_words(views: Sequence[View]) -> str:
    """A fault in any of the views is named."""
    pools = [view.stage.pooled for view in views]
    faults = {view.stage_title.lower(): own for view in views if (own := _pooled_faults(view))}
    sentences = [f"In {title}, its risks are {own}." for title, own in faults.items()]
    if len(faults) == len(views) and len(set(faults.values())) == 1:
        sentences = [f"Its risks are {_pooled_faults(views[0])}."]
    if _differs_between_sites([_under_one_model(view) for view in views], together=not views[0].model.learns):
        sentences.append("Calibration differs between sites.")
    elif _differs_between_sites([view.stage for view in views], together=False):
        sentences.append("Calibration may differ between sites.")
    if sentences:
        return " ".join(sentences)
    if not (pools[0].oe_ratio_ci and pools[0].slope_ci):
        return "Calibration cannot be judged."
    doubtful = dict.fromkeys(site for view in views for site, own in view.stage.sites.items() if _faults(own))
    if doubtful:
        return f"Calibration is not confirmed: it may be at fault at {some(doubtful)}."
    if any(map(_faults, pools)):
        return "Calibration is not confirmed: the pooled slope differs from 1, but not the slope within the sites."
    if not _is_close(pools[0]):
        return "Calibration shows no clear fault, but is too uncertain to confirm."
    if views[0].stage_name == "cross_validated":
        return "Calibration is close at the sites that trained it."
    return "Calibration is close."


def faults_at_sites(view: View) -> Iterator[str]:
    for name, sides in _FAULTS.items():
        for side in sides:
            if sites := [site for site, own in view.stage.sites.items() if _fault(own, name) == side]:
                yield f"Risks appear {side.removesuffix(' on average')} at {some(sites)}."


def _grade(interval: Interval) -> str:
    low, high = (AUC_WORDS[bisect_right(AUC_LIMITS, end)] for end in interval)
    return low if low == high else f"between {low} and {high}"


def _fault(metrics: Metrics, name: str) -> str | None:
    interval: Interval | None = getattr(metrics, name)
    if interval is None or interval[0] <= 1 <= interval[1]:
        return None
    return _FAULTS[name][interval[0] > 1]


def _faults(metrics: Metrics) -> str:
    faults = [fault for name in _FAULTS if (fault := _fault(metrics, name))]
    if not faults:
        return ""
    return f"slightly {listed(faults)}" if _is_close(metrics) else listed(faults)


def _pooled_faults(view: View) -> str:
    """Sites that are left out in turn have different models, which by itself flattens their pooled slope."""
    pooled = view.stage.pooled
    slopes = [
        (own.slope, own.slope_se**-2) for own in view.stage.sites.values() if own.slope is not None and own.slope_se
    ]
    if view.stage_name == "held_out" and view.model.learns and slopes:
        total = sum(weight for _, weight in slopes)
        if abs(sum(slope * weight for slope, weight in slopes) / total - 1) * total**0.5 < NormalDist().inv_cdf(0.975):
            pooled = pooled.model_copy(update={"slope_ci": (1.0, 1.0) if _is_close(pooled) else None})
    return _faults(pooled)


def _under_one_model(view: View) -> Stage:
    """A site that is left out also carries the other sites' sampling error, which would pass for a difference."""
    return view.model.apparent if view.stage_name == "held_out" and view.model.apparent else view.stage


def _is_close(metrics: Metrics) -> bool:
    intervals = (metrics.oe_ratio_ci, metrics.slope_ci)
    return all(ends and CLOSE_TO_ONE[0] <= ends[0] and ends[1] <= CLOSE_TO_ONE[1] for ends in intervals)


def _is_heterogeneous(stage: Stage, measure: str) -> bool:
    """By Cochran's Q."""
    metas = (meta for name, meta in stage.meta.items() if name == measure)
    return any(meta.q is not None and chdtrc(len(meta.sites) - 1, meta.q) < 0.05 for meta in metas)


def _differs_between_sites(stages: Sequence[Stage], together: bool) -> bool:
    """`together` is for a fixed model, which scored the sites of all its stages alike."""
    samples = [list(stage.sites.values()) for stage in stages]
    if together:
        samples.append([site for own in samples for site in own])
    return any(map(_has_outlier, samples)) or any(
        _is_heterogeneous(stage, measure) for stage in stages for measure in ("citl", "slope")
    )


def _has_outlier(sites: Sequence[Metrics]) -> bool:
    """Whether a site's calibration-in-the-large is far from the weighted mean of the others'."""
    known = [(own.citl, own.citl_se**-2) for own in sites if own.citl is not None and own.citl_se]
    if len(known) < 2:
        return False
    total = sum(weight for _, weight in known)
    mean = sum(citl * weight for citl, weight in known) / total
    critical = NormalDist().inv_cdf(1 - 0.025 / len(known))
    return any((citl - mean) ** 2 > critical**2 * (1 / weight - 1 / total) for citl, weight in known)
