"""What a model's independent validations show, in words. They follow from intervals, never from an estimate alone."""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

from scipy.special import bdtrc, chdtrc

from fedntcp_common.io.lists import listed
from fedntcp_server.report.views import Overview, View
from fedntcp_server.report.wording import number, span
from fedntcp_server.results import Interval, MetaAnalysis, Metrics, Stage

AUC_LIMITS = (0.6, 0.7, 0.8, 0.9)
AUC_WORDS = ("poor", "weak", "moderate", "good", "very good")
CLOSE_TO_ONE = (0.8, 1.25)
TOO_NARROW = "The sites happen to agree very closely, so these intervals are probably too narrow."
_MOST_NAMED, _MANY_SITES = 8, 10
_NOT_CONFIRMED = "Not confirmed"
_FAULTS = {
    "oe_ratio_ci": ("too high on average", "too low on average"),
    "slope_ci": ("too extreme", "not extreme enough"),
}


class Verdict(NamedTuple):
    brief: str
    """For a table."""
    clause: str
    """For a sentence."""


def discrimination_in_words(views: Sequence[View]) -> str:
    """The first view leads. Another is named where it disagrees."""
    pooled = views[0].stage.pooled
    if (first := pooled.auc_ci) is None:
        if pooled.auc == 0.5:
            return "The model gives every patient the same prediction."
        return "Discrimination cannot be judged, because the pooled AUC has no confidence interval."
    at_sites = [site.auc for site in views[0].stage.sites.values() if site.auc is not None]
    if first[1] < 0.5 and len(at_sites) > 1 and max(at_sites) > 0.5:
        return "The pooled AUC is below chance, but not every site's is. Read each site's own results."
    if first[1] < 0.5 and views[0].is_external:
        return "The model ranks patients the wrong way round."
    sentences = [f"Discrimination is {_grade(first)}."]
    for view in views[1:]:
        own = view.stage.pooled.auc_ci
        if own and _grade(own) != _grade(first) and (min(own[0], first[0]) <= 0.5 or _are_apart(own, first)):
            sentences.append(f"In {view.title.lower()}, it is {_grade(own)}.")
    if discrimination_differs(views):
        sentences.append("It differs between sites.")
    return " ".join(sentences)


def discrimination_differs(views: Sequence[View]) -> bool:
    return any(_is_heterogeneous(view.stage, "logit_auc") for view in views)


def is_clearly_lower(overview: Overview, view: View) -> bool | None:
    """Than the best, whose AUC is the highest of several, so the p-value is multiplied by the number of its rivals."""
    test = overview.difference(view, overview.ranked[0])
    if test.p_value is None:
        return False if test.difference == 0 else None
    return test.p_value * (len(overview.ranked) - 1) < 0.05 and (test.difference or 0) < 0


def calibration_verdict(overview: Overview, name: str) -> Verdict:
    """A fault in any of the model's validations is named, and so is each site that shows one."""
    views = overview.validations(name)
    if views[0].stage_name == "apparent":
        return Verdict("Not validated", "calibration was not validated")
    if cause := overview.why_risks_are_not_judged(views[0]):
        return Verdict("Not judged", f"calibration cannot be judged, because {cause}")
    brief, clause = _pooled_calibration(views)
    if len(overview.sites) < 2:
        return Verdict(brief, clause)
    faults, judged = _faults_at_sites(views), _judged(views)
    if _are_by_chance(views):
        faulty = _named([site for sites in faults.values() for site in sites])
        chance = f"which chance alone can explain among {len(judged)} sites"
        return Verdict(brief, f"{clause}; site by site, a fault shows only at {faulty}, {chance}")
    sound = [site for site in judged if not any(site in own for own in faults.values())]
    others = f", but not clearly at {_named(sound, 'or')}" if sound else ""
    if faults and all(word in brief for fault in faults for word in fault.split(" and ")):
        faulty = _named([site for sites in faults.values() for site in sites])
        return Verdict(f"{brief}, as seen at {faulty}", f"{clause}; site by site, a fault shows at {faulty}{others}")
    if faults:
        at_sites = ", and ".join(f"{fault} at {_named(sites)}" for fault, sites in faults.items())
        brief = f"Risks appear {at_sites}" if brief == _NOT_CONFIRMED else f"{brief}; {at_sites}"
        return Verdict(brief, f"{clause}; site by site, risks appear {at_sites}{others}")
    if len(sound) > 1:
        return Verdict(brief, f"{clause}; site by site, no clear fault shows at {_named(sound, 'or')}")
    return Verdict(brief, clause)


def _named(sites: Sequence[str], conjunction: str = "and") -> str:
    return listed(sites, conjunction) if len(sites) <= _MOST_NAMED else f"{len(sites)} sites"


def _where(view: View) -> str:
    sites = list(view.stage.sites)
    if not view.is_external:
        return f"in {view.title.lower()}"
    return f"at {_named(sites)} together" if len(sites) > 1 else f"at {sites[0]}"


def _pooled_calibration(views: Sequence[View]) -> Verdict:
    """The first validation that shows a fault speaks for the others, which the tables give in full."""
    pools, found = [view.stage.pooled for view in views], []
    if faulty := next((view for view in views if _pooled_faults(view)), None):
        faults, where = _pooled_faults(faulty), "" if len(views) == 1 else f" {_where(faulty)}"
        found.append(Verdict(f"Risks {faults}", f"predicted risks are {faults}{where}{_figures(faulty.stage.pooled)}"))
    if _differs_between_sites([_under_one_model(view) for view in views], together=not views[0].model.learns):
        found.append(Verdict("Differs between sites", "calibration differs between sites"))
    elif _differs_between_sites([view.stage for view in views], together=False):
        found.append(Verdict("May differ between sites", "calibration may differ between sites"))
    if found:
        return Verdict(". ".join(own.brief for own in found), ", and ".join(own.clause for own in found))
    if not (pools[0].oe_ratio_ci and pools[0].slope_ci):
        return Verdict("Not judged", "calibration could not be estimated")
    figures = _figures(pools[0])
    if (_faults_at_sites(views) and not _are_by_chance(views)) or any(map(_faults, pools)):
        return Verdict(_NOT_CONFIRMED, f"good calibration is not confirmed{figures}")
    if not _is_close(pools[0]):
        return Verdict("Uncertain", f"calibration is too uncertain to confirm{figures}")
    if views[0].stage_name == "cross_validated":
        return Verdict("Good at the training sites", f"calibration is good at the training sites{figures}")
    return Verdict("Good", f"calibration is good{figures}")


def _figures(metrics: Metrics) -> str:
    """Those that show a fault, or else both."""
    titles = {"oe_ratio": "observed/expected", "slope": "calibration slope"}
    names = [name for name in titles if _fault(metrics, f"{name}_ci")] or list(titles)
    figures = (
        f"{titles[name]} {number(getattr(metrics, name))}, 95% CI {span(getattr(metrics, f'{name}_ci'))}"
        for name in names
    )
    return f" ({'; '.join(figures)})"


def _faults_at_sites(views: Sequence[View]) -> dict[str, list[str]]:
    """The sites that have each fault. Each site is judged in the first validation where it shows one."""
    found: dict[str, str] = {}
    for site, own in (place for view in views for place in view.stage.sites.items()):
        if faults := _faults(own):
            found.setdefault(site, faults.replace(" on average", ""))
    return {fault: [site for site in found if found[site] == fault] for fault in found.values()}


def _judged(views: Sequence[View]) -> list[str]:
    return list({site: None for view in views for site, own in view.stage.sites.items() if own.oe_ratio_ci})


def _are_by_chance(views: Sequence[View]) -> bool:
    """Whether there are many sites, and some show a fault, but no more than two tests at 5% a site would give."""
    faulty, judged = sum(map(len, _faults_at_sites(views).values())), len(_judged(views))
    if not faulty or judged < _MANY_SITES or _differs_between_sites([view.stage for view in views], together=False):
        return False
    return bool(bdtrc(faulty - 1, judged, 1 - 0.95**2) >= 0.05)


def agree_too_well(meta: MetaAnalysis) -> bool:
    """Whether Hartung and Knapp's standard error is less than half of what the sites' own errors imply."""
    return meta.q is not None and meta.q < (len(meta.sites) - 1) / 4


def _are_apart(first: Interval, second: Interval) -> bool:
    return first[0] > second[1] or first[1] < second[0]


def _grade(interval: Interval) -> str:
    if interval[0] <= 0.5:
        return "not clearly better than chance"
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
