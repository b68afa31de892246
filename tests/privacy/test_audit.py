"""Audits of everything that the coordinator receives in a full study."""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from federations import logistic, made_up_cohort, recording_link, run, write_sites, write_study
from fedntcp_client.answers import scoring
from fedntcp_common.protocol.requests.cohort_table import CountLevels, CountLevelsAtSite
from fedntcp_common.protocol.requests.discrimination import Concordance
from fedntcp_common.protocol.requests.ranks import Histogram
from fedntcp_common.protocol.requests.risk_groups import GroupSite, GroupTotals
from fedntcp_common.protocol.requests.scoring import ScoreTotals
from fedntcp_common.protocol.vectors import VECTORS
from fedntcp_common.statistics.ranks import HISTOGRAM_CENTRES, bin_of
from fedntcp_common.study.study_file import read_study
from fedntcp_server.federation.federation import SiteRefusedError
from fedntcp_server.run import run_study

MIN_COUNT = 5
BODY = (
    'external_sites = ["e", "f"]\nleave_one_site_out = true\nthreshold = 0.4\nsubgroups = ["smoker", "rare"]\n'
    'describe = ["stage"]\n[cross_validation]\nrepeats = 2\n[variables.stage]\nlevels = ["I", "II", "III"]\n'
    + logistic("full", ["dose", "age", "smoker"])
    + logistic("dose", ["dose"])
    + logistic("root", ["log(dose)"])
    + logistic("recalibrated", ["dose"], 'recalibrate = "platt"')
)


@pytest.fixture(scope="module", params=range(4))
def study(request, tmp_path_factory):
    table = made_up_cohort({"a": 150, "b": 90, "c": 45, "d": 14, "e": 160, "f": 60, "g": 4}, seed=request.param)
    rng = np.random.default_rng(request.param)
    table["dose"] += 30
    table["stage"] = rng.choice(["I", "II", "III"], len(table), p=[0.08, 0.32, 0.6])
    table["rare"] = (rng.random(len(table)) < 0.03).astype(int)
    table.loc[table.site == "d", "outcome"] = [1, 1] + [0] * 12
    results, link = run(tmp_path_factory.mktemp("audit"), table, BODY, "[privacy]\nallow_inferable_counts = true\n")
    return table, results, link, list(link.answers())


def of_kind(answers, kind):
    found = [(request, reply) for request, reply in answers if isinstance(request, kind)]
    assert found
    return found


def smallest(groups):
    return min(min(group.events, group.patients - group.events) for group in groups)


def test_every_group_has_enough_events_and_non_events(study):
    answers = study[3]
    for _, replies in of_kind(answers, GroupSite):
        assert all(smallest(reply.groups) >= MIN_COUNT for reply in replies.values())
    for _, sums in of_kind(answers, GroupTotals):
        assert smallest(sums.groups()) >= MIN_COUNT
    for _, sums in of_kind(answers, ScoreTotals):
        assert min(sums.events, sums.patients - sums.events) >= MIN_COUNT


def test_no_table_has_a_small_cell_and_none_follows_from_margins(study):
    table, _, _, answers = study
    known = {}
    for request, sums in of_kind(answers, CountLevels):
        assert sums.counts.min() >= MIN_COUNT
        assert len(request.part.sites) > 1 or not request.by_outcome
        known.setdefault(request.category.variable, []).append((set(request.part.sites), request.category))
    for request, replies in of_kind(answers, CountLevelsAtSite):
        for site, reply in replies.items():
            assert min(reply.counts) >= MIN_COUNT
            known[request.category.variable].append(({site}, request.category))
    sites = sorted(set(table.site))
    for variable, tables in known.items():
        levels = pd.Series(pd.factorize(table[variable], sort=True)[0], table.index)
        for category in {category for _, category in tables}:
            # A set of sites is disclosed if its indicator lies in the span of those with a table that is as fine.
            fine = [own for own, other in tables if set(other.merged) <= set(category.merged)]
            released = np.array([[site in own for site in sites] for own in fine], float)
            for subset in (own for size in range(1, len(sites)) for own in combinations(sites, size)):
                if np.linalg.matrix_rank([*released, np.isin(sites, subset)]) == np.linalg.matrix_rank(released):
                    cells = np.take(category.cell_of_level, levels[table.site.isin(subset)])
                    assert np.bincount(cells, minlength=category.cells).min() >= MIN_COUNT, (variable, subset)


def stages_of(results):
    for name, model in results["models"].items():
        for stage in ("apparent", "cross_validated", "held_out", "external"):
            yield name, stage, model[stage]


def test_the_pooled_threshold_table_less_the_sites_has_no_small_cell(study):
    checked = 0
    for _, _, stage in stages_of(study[1]):
        if pooled := stage["pooled"]["confusion"]:
            own = [list(site["confusion"].values()) for site in stage["sites"].values() if site["confusion"]]
            rest = np.array(list(pooled.values())) - np.sum(own, axis=0)
            assert not rest.any() or rest.min() >= MIN_COUNT
            checked += bool(own)
    assert checked


def test_groups_of_models_that_rank_alike_cannot_be_subtracted(study):
    """Three of the models rise with dose alone, so all their cuts are nested."""
    results = study[1]
    for stage in ("apparent", "external"):
        for place in ("pooled", *results["models"]["dose"][stage]["sites"]):
            cuts = set()
            for name in ("dose", "root", "recalibrated"):
                own = results["models"][name][stage]
                metrics = own["pooled"] if place == "pooled" else own["sites"][place]
                groups = [(group["events"], group["n"] - group["events"]) for group in metrics["groups"] or ()]
                cuts |= set(map(tuple, np.cumsum(groups, axis=0)))
                if confusion := metrics["confusion"]:
                    cuts.add((confusion["fn"], confusion["tn"]))
                assert place != "pooled" or stage == "apparent" or len(groups) >= 3
            assert (np.diff(sorted(cuts), axis=0) >= MIN_COUNT).all(), (stage, place)


def test_ranks_sent_back_cover_enough_patients(study):
    answers = study[3]
    histograms = {request.of: (request, reply.counts) for request, reply in of_kind(answers, Histogram)}
    for request, _ in of_kind(answers, Concordance):
        if request.models > 1:
            continue
        grid, counts = histograms[request.scores]
        merged = np.bincount(bin_of(grid.centre + grid.scale * HISTOGRAM_CENTRES, request.edges), counts)
        assert merged.min() >= MIN_COUNT


def test_no_sites_share_of_a_sum_can_be_read(study):
    for round_vectors, replies in study[2].masked():
        for site in round_vectors.sites:
            assert np.median(np.abs(VECTORS["exact"].total([replies[site].exact]))) > 1e18


def test_no_patients_value_or_prediction_is_written(study):
    table, results, _, _ = study
    written = []
    json.loads(json.dumps(results), parse_float=lambda text: written.append(float(text)))
    coefficients = results["models"]["full"]["coefficients"]
    risks = expit(
        coefficients["intercept"] + sum(table[name] * coefficients[name] for name in ("dose", "age", "smoker"))
    )
    private = np.concatenate([table.dose, table.age, risks])
    assert not np.isclose(private[:, None], np.unique(written), rtol=1e-11, atol=0).any()


def test_withheld_and_declined_sites_describe_nothing(study):
    _, results, _, answers = study
    assert (results["sites"]["d"]["status"], results["sites"]["g"]["status"]) == ("withheld", "declined")
    for request, replies in answers:
        if isinstance(replies, dict) and {"d", "g"} & set(replies):
            assert request.kind in ("join", "score")
    for site in ("d", "g"):
        join_reply = answers[0][1][site]
        assert (join_reply.patients, join_reply.events, join_reply.excluded) == (None, None, None)


def test_marker_ids_and_paths_reach_nothing_that_the_coordinator_has(tmp_path, monkeypatch, caplog):
    table = made_up_cohort({"a": 60, "b": 60}).astype({"age": object})
    table["patient_id"] = "MARKERID" + table.patient_id
    table["note"] = "MARKERNOTE"
    table.loc[[3, 70], "age"] = "MARKERVALUE"
    sites = write_sites(tmp_path / "MARKERPATH", table)
    study = read_study(write_study(tmp_path, logistic("m", ["dose", "age"])))
    link = recording_link(study, sites, tmp_path / "out")
    results = run_study(study, link, list(sites), tmp_path / "out", simulated=True)
    assert [site.excluded for site in results.sites.values()] == [1, 1]

    def crash(*arguments):
        raise FileNotFoundError(f"{sites['a']}: {table.patient_id[0]}")

    failing = recording_link(study, sites, tmp_path / "failed")
    monkeypatch.setattr(scoring, "site_placements", crash)
    with pytest.raises(SiteRefusedError) as crashed:
        run_study(study, failing, list(sites), tmp_path / "failed", simulated=True)
    clinical = sites["a"].with_name("clinical.csv")
    clinical.write_text(clinical.read_text() + clinical.read_text().splitlines()[1])
    with pytest.raises(SiteRefusedError) as duplicated:
        run_study(study, failing, list(sites), tmp_path / "failed", simulated=True)

    assert caplog.text.count("MARKERID") >= 2  # the site's own log does name them
    seen = [reply for own in (link, failing) for replies in own.received for reply in replies.values()]
    seen += [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    seen += [str(crashed.value).encode(), str(duplicated.value).encode()]
    assert not [content for content in seen if b"MARKER" in content or str(tmp_path).encode() in content]


def test_the_external_site_never_shapes_a_model(tmp_path):
    body = (
        'external_sites = ["c"]\n'
        + logistic("plain", ["dose", "age", "smoker"])
        + logistic("tuned", ["dose", "age", "smoker"], 'ridge = [0.1, 10, 100]\nrecalibrate = "platt"')
        + logistic("selected", ["dose", "age", "smoker"], 'stepwise = "aic"\nmax_correlation = 0.8')
    )
    table = made_up_cohort({"a": 80, "b": 80, "c": 80})
    before, _ = run(tmp_path, table, body, out="before")
    external = table.site == "c"
    table.loc[external, "dose"] *= 3
    table.loc[external, "outcome"] = 1 - table.outcome
    after, _ = run(tmp_path, table[:-7], body, out="after")
    for name in before["models"]:
        saved = [(tmp_path / out / "models" / name / "model.toml").read_bytes() for out in ("before", "after")]
        assert saved[0] == saved[1]
        assert (
            before["models"][name]["external"]["pooled"]["auc"]
            > 0.6
            > after["models"][name]["external"]["pooled"]["auc"]
        )
