"""A coordinator that departs from a study of logistic and published models gets nothing."""

import logging

import numpy as np
import pytest

from federations import fixed, logistic, made_up_cohort, model
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.recalibration import LinearRecalibration
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import LikelihoodSteps, RegressionStart
from fedntcp_common.protocol.requests.ranks import Histogram
from fedntcp_common.protocol.requests.scoring import Scores
from protocol.dishonest import Sites, changed, on_request

TRAINING = Part(sites=("a", "b", "c"))
TERMS = ["dose", "age", "smoker"]
BODY = (
    'external_sites = ["ext"]\nleave_one_site_out = true\ninner_folds = 2\ndesign = "case-control"\nprevalence = 0.2\n'
    "[cross_validation]\nfolds = 2\nrepeats = 2\n"
    + logistic("plain", [*TERMS, "lone"])
    + logistic("tuned", TERMS, 'ridge = [0, 10]\nrecalibrate = "platt"')
    + logistic("chosen", TERMS, 'stepwise = "aic"\nmax_correlation = 0.9')
)
FALSE_TOTAL, NO_FIT, TWICE = "not the sum of the sites' answers", "no fit for these patients gave", "a fit twice"
NOT_NEEDED, WRONG_PART, NOT_JUDGED = "does not need", "set of patients", "not those that a fit is judged on"


def on_totals(alter):
    """In a round that goes on with fits, whose totals settle the next coefficients."""

    def attack(batch, earlier):
        own = batch.requests[0]
        if len(batch.totals) == 1 and len(earlier[-1].totals) == 1 and own.kind == "likelihood" and min(own.steps) > 1:
            totals = alter(batch.totals[-1], earlier[-1].totals[-1])
            return changed(batch, totals=(*batch.totals[:-1], totals), requests=(own,))
        return None

    return attack


def with_bit(limb, bit):
    def alter(totals, earlier):
        words = totals.words.copy()
        words[1, limb] ^= 1 << bit
        return changed(totals, words=words)

    return on_totals(alter)


def swapped(totals, earlier):
    words = totals.words.copy()
    other = np.flatnonzero((words != words[1]).any(axis=1))[-1]
    words[[1, other]] = words[[other, 1]]
    return changed(totals, words=words)


def starting(model, role, /, then=lambda start: True, **fields):
    """The first such start of a fit, with other choices."""

    def own(request):
        return [start for start in request.starts if getattr(start, "role", "") == role and then(start)]

    def alter(request):
        start = own(request)[0]
        length = request.lengths[request.fits.index(start.name)]
        choices = {name: getattr(start, name) for name in RegressionStart.model_fields}
        start = RegressionStart(**choices | {key: new(start) if callable(new) else new for key, new in fields.items()})
        return LikelihoodSteps(
            part=TRAINING, model=model, starts=[start], fits=[start.name], steps=[0], lengths=[length]
        )

    return on_request("likelihood", alter, lambda request: request.model == model and own(request))


def later(attack, rounds=1):
    """What the attack makes of a round that the site has answered already."""

    def delayed(batch, earlier):
        altered = attack(earlier[-rounds], earlier[:-rounds]) if len(earlier) > rounds else None
        return altered and changed(batch, requests=altered.requests)

    return delayed


def scoring(model, alter, where=lambda request: True, use="validation"):
    return on_request(
        "score",
        lambda request: changed(request, scorers=tuple(alter(request.scorers))).named(),
        lambda request: (request.model, request.use) == (model, use) and where(request),
    )


def scaled(model, factor):
    coefficients = model.equation.coefficients | {"dose": model.equation.coefficients["dose"] * factor}
    return changed(model, equation=changed(model.equation, coefficients=coefficients))


def first_model(alter):
    return lambda scorers: [changed(scorers[0], model=alter(scorers[0].model)), *scorers[1:]]


def exchanged(scorers):
    first, second, *rest = scorers
    return [changed(first, model=second.model), changed(second, model=first.model), *rest]


def last_step(**fields):
    return first_model(
        lambda model: changed(
            model, recalibration=(*model.recalibration[:-1], changed(model.recalibration[-1], **fields))
        )
    )


def by_fold(request):
    return bool(request.scorers[0].part.folds)


def by_site(request):
    return len(request.scorers) == 3


def external(request):
    return request.part.sites == ("ext",)


def apparent(request):
    return request.scorers[0].part == TRAINING


def with_seats(**fields):
    def attack(batch, earlier):
        seats = {site: changed(own, **fields) for site, own in batch.participants.items()}
        return changed(batch, participants=seats, totals=()) if len(earlier) > 3 else None

    return attack


def histogram_of(request):
    return Histogram(part=request.part, of=Scores(name=request.scores), centre=0, scale=1)


NUDGE = 1 + 2**-52
ATTACKS = {
    "a total that makes the next coefficients steep": (with_bit(2, 8), FALSE_TOTAL),
    "a total nudged in its last bit": (with_bit(0, 0), FALSE_TOTAL),
    "a total with its top bit changed": (with_bit(3, 31), FALSE_TOTAL),
    "two totals swapped": (on_totals(swapped), FALSE_TOTAL),
    "an old total as a new one": (on_totals(lambda own, old: changed(old, contents=own.contents)), FALSE_TOTAL),
    "a total of another round": (on_totals(lambda own, old: changed(own, round=old.round)), FALSE_TOTAL),
    "an old total again": (on_totals(lambda own, old: old), "another step of a fit"),
    "a step again": (later(on_totals(lambda own, old: own)), "another step of a fit"),
    "a fit run twice": (later(starting("plain", "final")), TWICE),
    "a fit again with fewer terms": (later(starting("plain", "final", terms=("dose",))), TWICE),
    "a penalty that is not in the study": (starting("tuned", "tuning", ridge=9.0), NOT_NEEDED),
    "a term that one patient has": (starting("plain", "final", terms=("dose", "lone")), "rare terms"),
    "a fit to one site": (starting("plain", "final", part=Part(sites=("a",))), NOT_NEEDED),
    "a fit to a held-out fold": (starting("plain", "final", part=TRAINING.split(2)[0][1]), NOT_NEEDED),
    "a fit to a fold's fold": (starting("plain", "final", part=TRAINING.split(2)[0][0].split(2)[0][0]), NOT_NEEDED),
    "two predictors in one step": (starting("chosen", "selection", terms=("dose", "age")), NOT_NEEDED),
    "a step at one site": (on_request("likelihood", lambda own: changed(own, part=Part(sites=("a",)))), WRONG_PART),
    "one site's moments": (on_request("moments", lambda own: changed(own, part=Part(sites=("a",)))), WRONG_PART),
    "moments by outcome": (on_request("moments", lambda own: changed(own, outcome=True)), "by outcome"),
    "moments of a rare term": (
        on_request("moments", lambda own: changed(own, inputs=own.inputs.only(["lone"]))),
        "rare terms",
    ),
    "a fold's moments of a 0/1 term": (
        on_request("moments", lambda own: changed(own, inputs=own.inputs.only(["smoker"])), lambda own: own.part.folds),
        "rare terms",
    ),
    "a second sketch": (later(on_request("sketch", lambda own: changed(own, terms=()))), "second sketch"),
    "ranks with a false count": (on_request("rank_moments", lambda own: changed(own, patients=999)), "no selection"),
    "other folds": (with_seats(first_fold=(7, 7)), "during a run"),
    "another role": (with_seats(trains=True), "another role"),
    "another smallest count": (
        lambda own, earlier: len(earlier) > 3 and changed(own, min_count=6, totals=()),
        "during a run",
    ),
    "a steep model": (scoring("plain", first_model(lambda own: scaled(own, 1000)), apparent), NO_FIT),
    "a nudged model": (scoring("plain", first_model(lambda own: scaled(own, NUDGE)), by_fold), NO_FIT),
    "a nudged external model": (scoring("plain", first_model(lambda own: scaled(own, NUDGE)), external), NO_FIT),
    "a nudged published model": (scoring("given", first_model(lambda own: scaled(own, NUDGE)), external), NO_FIT),
    "a nudged model to vouch for": (
        on_request("vouch", lambda own: changed(own, fitted=scaled(own.fitted, 2))),
        NO_FIT,
    ),
    "a nudged candidate": (
        on_request("loss", lambda own: changed(own, models=(scaled(own.models[0], NUDGE),))),
        NO_FIT,
    ),
    "a nudged model to recalibrate": (
        scoring("tuned", first_model(lambda own: scaled(own, NUDGE)), use="recalibration"),
        NO_FIT,
    ),
    "a steep recalibration": (scoring("updated", last_step(slope=50.0), apparent), NO_FIT),
    "another shift of a fold": (scoring("plain", last_step(intercept=0.5), by_fold), NO_FIT),
    "another prevalence": (scoring("plain", last_step(intercept=0.5), external), NO_FIT),
    "a recalibration that the study lacks": (
        scoring("plain", first_model(lambda own: own.recalibrated(LinearRecalibration(method="platt", intercept=1)))),
        NO_FIT,
    ),
    "another fold's model": (scoring("plain", exchanged, by_fold), NO_FIT),
    "another site's model": (scoring("plain", exchanged, by_site), NO_FIT),
    "a loss on another fit's part": (
        on_request("loss", lambda own: changed(own, part=TRAINING.split(2, 1)[1][0].split(2)[1][1])),
        NO_FIT,
    ),
    "one fold's scores": (scoring("plain", lambda scorers: scorers[:-1], by_fold), NOT_JUDGED),
    "the final model on a fold": (
        scoring("plain", lambda scorers: [changed(scorers[0], part=TRAINING.split(2)[0][1])], apparent),
        NOT_JUDGED,
    ),
    "a stage scored again": (later(scoring("plain", lambda scorers: scorers[1:], by_site)), "in place of those"),
    "scores under another name": (on_request("score", lambda own: changed(own, name="f" * 32)), "false name"),
    "a histogram of a recalibration's scores": (
        on_request("recalibration_totals", histogram_of, lambda own: own.part == TRAINING),
        "OUTSIDE_STUDY",
    ),
}


@pytest.fixture(scope="module")
def attempts(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("checked"), made_up_cohort({"a": 80, "b": 80, "c": 80, "ext": 80})
    table["lone"] = (table.index == 5) * 3.5
    body = BODY + fixed(folder, "given", -3, 0.1) + fixed(folder, "updated", -2, 0.05, extra='recalibrate = "platt"')
    sites = Sites(folder, table, body)
    attempts = sites.attacked({name: attack for name, (attack, _) in ATTACKS.items()})
    assert not sites.results.failed_models
    return attempts


@pytest.mark.parametrize("name", ATTACKS)
def test_a_departure_is_refused_before_anything_leaves(attempts, name):
    [reason] = attempts[name].reasons
    assert ATTACKS[name][1] in reason


def test_the_log_tells_the_administrator_and_the_results_are_those_of_an_honest_run(tmp_path, caplog):
    table, body = made_up_cohort({"a": 60, "b": 60}), logistic("m", TERMS)
    honest, attacked = Sites(tmp_path / "honest", table, body).run(), Sites(tmp_path / "attacked", table, body)
    with caplog.at_level(logging.ERROR):
        attacked.attacked({"nudged": with_bit(0, 0)})
    assert "The coordinator departed from the approved study: it brought back a total that is not" in caplog.text
    assert attacked.results.models["m"].coefficients == honest.models["m"].coefficients


def test_an_external_site_gets_no_total_of_a_fit(tmp_path):
    sites = Sites(
        tmp_path, made_up_cohort({"a": 60, "b": 60, "ext": 60}), 'external_sites = ["ext"]' + logistic("m", TERMS)
    )
    sites.run()
    fits = [own.key() for batch in sites.rounds["a"] for own in batch.requests if own.kind in ("likelihood", "moments")]
    brought = {
        site: np.concatenate([totals.contents for batch in rounds for totals in batch.totals]).tobytes()
        for site, rounds in sites.rounds.items()
    }
    assert all(key in brought["a"] for key in fits) and len(fits) > 4
    assert not any(key in brought["ext"] for key in fits)


def test_a_site_can_refuse_a_study_that_is_not_fully_checked(tmp_path):
    table, strict = made_up_cohort({"a": 60}), "[privacy]\nchecked_studies_only = true\n"
    assert Sites(tmp_path, table, logistic("m", TERMS), strict).run().models["m"].cross_validated
    with pytest.raises(InputError, match=r"cannot check the requests for model 'machine' \(svm\)\. Leave"):
        Sites(tmp_path, table, logistic("m", TERMS) + model("machine", "svm", TERMS), strict)
