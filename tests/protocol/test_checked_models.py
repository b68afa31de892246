"""Splines, penalties, LKB fits and the closed test give a dishonest coordinator no number to choose."""

import numpy as np
import pytest
from scipy.special import ndtr

from federations import fixed, logistic, made_up_cohort, run
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import LikelihoodSteps
from protocol.dishonest import Sites, changed, on_request
from protocol.test_checked_fits import (
    NO_FIT,
    NOT_NEEDED,
    NUDGE,
    TRAINING,
    TWICE,
    apparent,
    by_fold,
    first_model,
    later,
    scaled,
    scoring,
    starting,
)
from protocol.test_honest_studies import Processes

PHYSICAL = '[table]\ndose = "physical"\n'
MALFORMED, FOLD = "not rising, coarse", TRAINING.split(2)[0][0]


def cohort(sizes):
    """Simulated, with a DVH in seven steps."""
    table, rng = made_up_cohort(sizes), np.random.default_rng(1)
    middle, width = table.dose.clip(8, 55), rng.uniform(3, 15, len(table))
    return table.assign(
        **{f"Rectum.V{dose}": (100 * ndtr((middle - dose) / width)).round(2) * (dose < 80) for dose in range(5, 85, 5)}
    )


def body(folder):
    return (
        "inner_folds = 2\n[cross_validation]\nfolds = 2\n"
        + logistic("curved", ["rcs(dose, 4)", "smoker", "age", "age:smoker"], "univariable = true")
        + logistic("same-knots", ["rcs(dose, 4)"], "ridge = 1")
        + logistic("sparse", ["dose", "age", "smoker"], 'lasso = [0.1, 0.01]\nkeep = ["age"]')
        + logistic("firth", ["dose", "smoker"], "firth = true")
        + fixed(folder, "closed", -1, 0.1, -0.05, 'recalibrate = "closed test"')
        + logistic("added", ["smoker"], 'offset = "closed"')
        + '[models.lkb]\nkind = "lkb"\nstructure = "Rectum"\ndose = "physical"\n'
    )


def knots(alter):
    return on_request("knots", lambda own: changed(own, knots=tuple(alter(own.knots))))


def two_sets_of_knots(batch, earlier):
    if own := next((own for own in batch.requests if own.kind == "knots"), None):
        return changed(batch, requests=(own, changed(own, knots=(own.knots[0] + 1, *own.knots[1:]))))
    return None


def started(kind, then=lambda start: True, **fields):
    """The first such start of a search or an update, with other choices."""

    def own(request):
        return [start for start in request.starts if start.kind == kind and then(start)]

    def alter(request):
        start = own(request)[0]
        length = request.lengths[request.fits.index(start.name)]
        start = type(start)(**{name: getattr(start, name) for name in type(start).model_fields} | fields)
        return LikelihoodSteps(
            part=TRAINING, model=start.model, starts=[start], fits=[start.name], steps=[0], lengths=[length]
        )

    return on_request("likelihood", alter, own)


def with_terms(kind, term, like):
    return on_request(
        kind,
        lambda own: changed(own, inputs=own.inputs.only([term])),
        lambda own: any(like in text for text in own.inputs.terms),
    )


def with_equation(**fields):
    return first_model(lambda own: changed(own, equation=changed(own.equation, **fields)))


ATTACKS = {
    "a knot with many digits": (knots(lambda own: (own[0] + 0.01, *own[1:])), MALFORMED),
    "a knot far out": (knots(lambda own: (*own[:-1], 500.0)), MALFORMED),
    "falling knots": (knots(reversed), MALFORMED),
    "fewer knots": (knots(lambda own: own[1:]), MALFORMED),
    "a site's own knots": (knots(lambda own: ()), MALFORMED),
    "knots again": (two_sets_of_knots, "knots twice"),
    "knots of another variable": (on_request("knots", lambda own: changed(own, term="rcs(age, 4)")), NOT_NEEDED),
    "a check with other knots": (with_terms("terms_are_sparse", "rcs(dose, 1, 2, 58.3, 59)[2]", "rcs"), NOT_NEEDED),
    "moments with other knots": (with_terms("moments", "rcs(dose, 1, 2, 58.3, 59)[2]", "rcs"), "rare terms"),
    "moments of another gEUD": (with_terms("moments", "Rectum.gEUD900", "gEUD"), "rare terms"),
    "a fit with other knots": (starting("curved", "final", terms=("rcs(dose, 1, 2, 3, 4)[1]",)), "rare terms"),
    "a test that the study lacks": (starting("curved", "test", terms=("dose", "age")), NOT_NEEDED),
    "a test in a fold": (starting("curved", "test", part=FOLD), NOT_NEEDED),
    "a univariable fit in a fold": (starting("curved", "univariable", part=FOLD), NOT_NEEDED),
    "two predictors as one": (starting("curved", "univariable", terms=("age", "smoker")), NOT_NEEDED),
    "a univariable fit that was not asked for": (
        starting("firth", "final", role="univariable", terms=("dose",)),
        NOT_NEEDED,
    ),
    "a check by outcome in a fold": (
        on_request("terms_are_sparse", lambda own: changed(own, part=FOLD), lambda own: own.by_outcome),
        NOT_NEEDED,
    ),
    "a lasso that is not in the study": (starting("sparse", "tuning", lasso=0.02), NOT_NEEDED),
    "no lasso": (starting("sparse", "final", lasso=0.0), NOT_NEEDED),
    "a lasso in a plain model": (starting("added", "final", lasso=0.1), NOT_NEEDED),
    "an update at one site": (started("update", part=Part(sites=("a",))), NOT_NEEDED),
    "an update in an inner fold": (started("update", part=FOLD.split(2)[0][0]), NOT_NEEDED),
    "an update of a fitted model": (started("update", model="added"), "does not have"),
    "an update twice": (later(started("update")), TWICE),
    "an interval before its fit": (started("lkb", limit=("m", "lower")), NOT_NEEDED),
    "an interval in a fold": (started("lkb", lambda own: own.limit, part=FOLD), NOT_NEEDED),
    "an LKB fit twice": (later(started("lkb")), TWICE),
    "another exponent": (scoring("lkb", with_equation(predictor="Rectum.gEUD99", n=None), apparent), NO_FIT),
    "a steep LKB model": (scoring("lkb", with_equation(m=0.001), by_fold), NO_FIT),
    "a nudged update": (scoring("closed", first_model(lambda own: scaled(own, NUDGE)), by_fold), NO_FIT),
    "a nudged offset": (scoring("added", first_model(lambda own: scaled(own, NUDGE)), apparent), NO_FIT),
}


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    sites = Sites(folder, cohort({"a": 80, "b": 80, "c": 80}), body(folder), PHYSICAL)
    attempts = sites.attacked({name: attack for name, (attack, _) in ATTACKS.items()})
    assert not sites.results.failed_models
    return attempts


@pytest.mark.parametrize("name", ATTACKS)
def test_a_departure_is_refused_before_anything_leaves(attempts, name):
    [reason] = attempts[name].reasons
    assert ATTACKS[name][1] in reason


def test_sites_on_other_processors_follow_every_fit(tmp_path):
    table = cohort({"a": 70, "b": 70, "c": 70, "d": 60})
    results = Processes(tmp_path, table, 'external_sites = ["d"]\n' + body(tmp_path), PHYSICAL).run()
    assert len(results.models) == 7 and all(own.external and own.cross_validated for own in results.models.values())


class Restarting(Sites):
    def exchange(self, payloads):
        if len(self.rounds["a"]) % 17 == 4:
            self.restart()
        return super().exchange(payloads)


@pytest.mark.slow
def test_a_restarted_site_replays_them(tmp_path):
    table, results = cohort({"a": 90, "b": 90}), []
    for kind in (Sites, Restarting):
        (folder := tmp_path / kind.__name__).mkdir()
        results.append(kind(folder, table, body(folder), PHYSICAL).run().models)
    assert [own.coefficients for own in results[0].values()] == [own.coefficients for own in results[1].values()]


def test_a_group_with_a_member_of_two_patients_gives_the_fits_of_the_pooled_patients(tmp_path):
    table, fits = cohort({"a": 120, "b": 2, "c": 98}), []
    for name, rows, groups in (
        ("apart", table, 'site_groups = { all = ["a", "b", "c"] }\n'),
        ("one", table.assign(site="a"), ""),
    ):
        (folder := tmp_path / name).mkdir()
        results, _ = run(folder, rows, groups + body(folder), PHYSICAL)
        assert not results["failed_models"]
        fits.append(results["models"])
    for name in ("firth", "closed", "added", "lkb"):
        assert fits[0][name]["coefficients"] == pytest.approx(fits[1][name]["coefficients"], abs=1e-5)
    assert not fits[0]["curved"]["left_out"] and all(own["test"] for own in fits[0]["curved"]["univariable"])
