"""The 95% intervals for times and grades, against the truth in simulated patients whom nobody lost.

The sites' answers and the coordinator's arithmetic are the real ones, rounding included. Files, masks and the gate are
left out, since they change no number and take most of the time. REPLICATES in the environment asks for more runs.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedntcp_client.answers import answer
from fedntcp_client.answers.risk_groups import _group_sums
from fedntcp_client.study.participation import Participation
from fedntcp_common.outcomes.endpoint import Endpoint
from fedntcp_common.outcomes.judged import share_of
from fedntcp_common.outcomes.observed import Grades, Times
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.scoring import MeasureSite, Scores
from fedntcp_common.statistics.survival import concordant_pairs
from fedntcp_server.federation.batching import drive
from fedntcp_server.validation.intervals import proportion_interval
from fedntcp_server.validation.metrics import Grouping, metrics_of
from fedntcp_server.validation.pooled import pooled_scores_of
from fedntcp_server.validation.pooled_metrics import pooled_performance
from fedntcp_server.validation.stages import Ranking

HORIZON, SLOPE, NAME = 3, 0.8, "0" * 32
SIZES = {"a": 250, "b": 200}
CENSORING = {"a": lambda rng, n: rng.exponential(12, n), "b": lambda rng, n: rng.uniform(0.3, 5.5, n)}
"""By the horizon they lose 22% and 52%."""
SHIFTS = {"a": -0.15, "b": 0.2}
CUTS, STEPS = logit([0.25, 0.45]), (1, 2)
RISKS = {None: (0.2, 0.35, 0.5), 1: (0.5, 0.7, 0.85), 2: (0.2, 0.4, 0.6), 3: (0.08, 0.17, 0.33)}
"""By grade, where the curves are read: in the middle of the risks, and about a deviation to either side."""


@dataclass
class Patients:
    logits: np.ndarray
    outcomes: object
    event_time: np.ndarray = None
    """Infinite after a competing event."""

    def event(self, grade):
        return self.outcomes.lowest >= grade if grade else self.event_time <= HORIZON


def with_times(rng, site, n, competing):
    """The hazard, or Fine and Gray's, is proportional to the model's to the power of SLOPE."""
    score = rng.normal(-0.9, 0.75, n)
    share, ratio, chance = 0.62 if competing else 1, np.exp(SLOPE * (score + 0.9) + SHIFTS[site]), rng.random(n)
    reached = (1 - chance ** (1 / ratio)) / share
    event_time = np.where(
        reached < 1, (3.5 if competing else 6) * (-np.log1p(-reached.clip(0, 1 - 1e-16))) ** 0.85, np.inf
    )
    first, lost = np.where(reached < 1, event_time, rng.exponential(4, n)), CENSORING[site](rng, n)
    times = Times.of(np.minimum(first, lost), np.where(lost < first, 0, np.where(reached < 1, 1, 2)), HORIZON)
    return Patients(np.log(np.expm1(np.exp(score))), times, event_time)


def with_grades(rng, site, n, grade):
    score, thresholds = rng.normal(size=n), np.array([-1, 0.3, 1.5])
    grades = np.searchsorted(thresholds, SLOPE * score + SHIFTS[site] + rng.logistic(size=n))
    return Patients(score - thresholds[grade - 1] - 0.1, Grades(grades >= 2, grades, grades))


class Arrays(dict):
    put = dict.__setitem__


class Site(Participation):
    unjudged, min_count, totals, weight_in_means = (), 5, None, 1

    def __init__(self, patients, grade, totals):
        endpoint = Endpoint(column="grade", ordinal=True, min_grade=2)
        self.study = SimpleNamespace(endpoint=endpoint, all_variables={})
        self.outcomes, self.outcome, self.totals = patients.outcomes, patients.outcomes.event, totals
        self.arrays, self.worked_out, self._judged = Arrays({f"scores/{NAME}": patients.logits}), {}, {}
        if grade in (1, 3):
            self.arrays[f"grade/{NAME}"] = np.array([grade])

    def is_own_group(self, part):
        return False

    def judging(self, grade):
        return list(SIZES)


def added(replies):
    return replies[0].model_copy(update={name: sum(getattr(own, name) for own in replies) for name, _ in replies[0]})


class Pool:
    """The consortium, its federation, and the totals that come back to the sites."""

    def __init__(self, patients, grade):
        self.sites = {name: Site(own, grade, self) for name, own in patients.items()}
        self.federation, self.join_replies, self._totals = self, self.sites, {}
        self.study = SimpleNamespace(endpoint=SimpleNamespace(horizon=None if grade else HORIZON))

    async def total(self, request):
        self._totals[request.kind] = added([answer(request, site) for site in self.sites.values()])
        return self._totals[request.kind]

    def of(self, request):
        return self._totals[request.kind]

    async def performance(self):
        scores = await pooled_scores_of(self, Part(sites=tuple(SIZES)), Scores(name=NAME))
        return await pooled_performance(self, scores, Ranking(NAME))


def intervals(patients, grade):
    pool = Pool(patients, grade)
    for place, names in {"a": "a", "b": "b", "pooled": "ab"}.items():
        sites, grouping, found = [pool.sites[name] for name in names], None, {}
        if place == "pooled":
            performance = drive(pool.performance(), None)
        else:
            performance = answer(MeasureSite(part=Part(sites=(place,)), name=NAME), *sites).performance
        if not grade:
            groups = added([_group_sums(np.searchsorted(CUTS, s.logits(NAME)), 3, s.logits(NAME), s) for s in sites])
            grouping = Grouping(groups.groups(), None) if groups.events.min() > 0 else None
            for end in STEPS:
                by_then = [Times.of(site.outcomes.time, site.outcomes.status, end) for site in sites]
                sums = sum(own.judged().share_sums(np.ones_like(own.event)) for own in by_then)
                found[f"incidence {end}"] = proportion_interval(*share_of(sums))
        metrics = metrics_of(performance, grouping)
        found |= {name.removesuffix("_ci"): own for name, own in metrics if name.endswith("_ci")}
        found |= {f"group {number}": own.observed_ci for number, own in enumerate(metrics.groups or ())}
        calibration, decision = metrics.calibration_curve, metrics.decision_curve
        for name, curve, x in (
            ("calibration", calibration, calibration.predicted),
            ("benefit", decision, decision.threshold),
        ):
            for risk in (own for own in RISKS[grade] if x[0] <= own <= x[-1]):
                found[f"{name} {risk}"] = np.interp(risk, x, curve.lower), np.interp(risk, x, curve.upper)
        yield from (((place, name), own) for name, own in found.items() if own)


def harrell(patients):
    """Its true value depends on the site's censoring."""
    times = patients.outcomes
    concordant, pairs = concordant_pairs(
        patients.logits, np.where(times.status == 2, np.inf, times.time), times.status == 1
    )
    return concordant.sum() / pairs.sum()


def truth(draw, grade):
    rng = np.random.default_rng(10**6)
    everyone, true = {site: draw(rng, site, 1500 * n) for site, n in SIZES.items()}, {}
    c_index = {site: harrell(own) for site, own in everyone.items() if not grade}
    for place, names in {"a": "a", "b": "b", "pooled": "ab"}.items():
        x = np.concatenate([everyone[name].logits for name in names])
        y, risks = np.concatenate([everyone[name].event(grade) for name in names]), expit(x)
        own = {
            "auc": roc_auc_score(y, x),
            "brier": np.mean((y - risks) ** 2),
            "oe_ratio": y.sum() / risks.sum(),
            "citl": optimize.brentq(lambda shift, x=x, y=y: np.sum(y - expit(x + shift)), -5, 5),
            "slope": LogisticRegression(C=np.inf).fit(x[:, None], y).coef_.item() if grade else SLOPE,
        }
        for risk in RISKS[grade]:
            near = np.abs(x - logit(risk)) < 0.3
            own[f"calibration {risk}"] = np.polyfit(x[near] - logit(risk), y[near], 1)[1]
            own[f"benefit {risk}"] = np.mean((risks >= risk) * (y - ~y * risk / (1 - risk)))
        if not grade:
            times = np.concatenate([everyone[name].event_time for name in names])
            own |= {f"incidence {end}": np.mean(times <= end) for end in STEPS} | {"observed_risk": y.mean()}
            own |= {f"group {number}": y[np.searchsorted(CUTS, x) == number].mean() for number in range(3)}
            own["c_index"] = np.average([c_index[name] for name in names], weights=[SIZES[name] for name in names])
        true |= {(place, name): value for name, value in own.items()}
    return true


@pytest.mark.slow
@pytest.mark.parametrize("case", ["censored", "competing", 1, 2, 3])
def test_intervals_cover_the_truth_93_to_97_percent_of_the_time(case):
    grade = case if isinstance(case, int) else None

    def draw(rng, site, n):
        return with_grades(rng, site, n, grade) if grade else with_times(rng, site, n, case == "competing")

    true, covered = truth(draw, grade), defaultdict(list)
    for seed in range(int(os.environ.get("REPLICATES", 200 if grade else 500))):
        rng = np.random.default_rng(seed)
        for key, (low, high) in intervals({site: draw(rng, site, n) for site, n in SIZES.items()}, grade):
            if key in true:
                covered[key].append(low <= true[key] <= high)
    assert covered.keys() == true.keys()
    for name in dict.fromkeys(name for _, name in true):
        print(case, f"{name:16}", *(f"{place} {np.mean(covered[place, name]):.3f}" for place in (*SIZES, "pooled")))
    for key, hits in covered.items():
        # So few runs can only show a clear miss.
        assert stats.binom.cdf(sum(hits), len(hits), 0.93) > 0.01 < stats.binom.sf(sum(hits) - 1, len(hits), 0.97), key
    assert 0.935 < np.mean([np.mean(hits) for hits in covered.values()]) < 0.965
