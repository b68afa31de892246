"""What the page, the tables and the figures say, against the results."""

import re
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from scipy.special import expit

from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.models.network_specs import DenseNetSpec
from fedntcp_server.report import write_report
from fedntcp_server.report.wording import NO_REASON
from fedntcp_server.results import NetworkFit, Results, SiteResult
from report.reports import MARKUP, Report


def test_the_page_needs_nothing_else_and_links_to_every_file(any_report):
    tags = {node.tag for node in any_report.page.all()}
    assert not tags & {"script", "link", "img", "image", "iframe", "object"}
    assert not re.search(r"url\(|@import", next(any_report.page.all("style")).raw)
    links = {unquote(link.attributes["href"]) for link in any_report.page.all("a")}
    anchors = {f"#{section.attributes['id']}" for section in any_report.page.all("section")}
    out = any_report.out
    files = {path.relative_to(out).as_posix() for folder in ("tables", "figures") for path in (out / folder).iterdir()}
    assert links == anchors | files


def test_it_opens_with_a_verdict_on_every_model(any_report):
    first = next(any_report.page.all("section"))
    assert len(list(first.all("article"))) == len(any_report.results.models)
    assert "not a medical device" in next(any_report.page.all("header")).text
    for caution in any_report.results.cautions:
        assert caution.text in (any_report.verdict(caution.model) if caution.model else first).text


def test_every_figure_is_its_own_well_formed_file(any_report):
    paths = list((any_report.out / "figures").iterdir())
    assert len(paths) == len(list(any_report.page.all("figure")))
    for path in paths:
        assert ElementTree.parse(path).getroot().tag == "{http://www.w3.org/2000/svg}svg"
        assert not re.search(r"\b(nan|inf|None)\b", path.read_text(encoding="utf-8"))


def test_every_dash_has_its_reason(any_report):
    assert NO_REASON not in any_report.html
    assert not re.search(r"\b(nan|None)\b", next(any_report.page.all("main")).text)
    for box in any_report.page.all("div"):
        notes = [note.text for note in box.all("p")]
        for cell in box.all("td"):
            if cell.text.startswith("–"):
                (mark,) = cell.all("sup")
                assert f"{mark.text} {mark.attributes['title']}" in notes
    for figure in any_report.page.all("figure"):
        labels = [label.text for label in figure.all("text")]
        for mark in re.findall(r"– (\[\w+\])", " ".join(labels)):
            assert any(label.startswith(f"{mark} ") for label in labels)


def test_the_csv_has_every_metric_at_full_precision_or_its_reason(any_report):
    results, rows = any_report.results, any_report.csv("performance")
    assert len(rows) == sum(1 + len(s.sites) for model in results.models.values() for s in model.stages().values())
    for row in rows:
        stage = getattr(results.models[row["model"]], row["stage"])
        metrics = stage.sites[row["site"]] if row["scope"] == "site" else stage.pooled
        for name in ("auc", "brier", "log_loss", "oe_ratio", "citl", "slope"):
            value, interval = getattr(metrics, name), getattr(metrics, f"{name}_ci")
            if value is None:
                assert row[name] == "" and metrics.reasons[name] in row["reasons"]
            elif interval:
                assert [float(row[name + end]) for end in ("", "_ci_lower", "_ci_upper")] == [value, *interval]


def test_the_page_shows_each_number_under_its_own_heading(two_sites):
    pooled = two_sites.results.models["full"].external.pooled
    (header, _, row, *_), _ = two_sites.table("Performance, pooled")
    shown = dict(zip(header, row, strict=True))
    for title, name in {
        "AUC": "auc",
        "Brier score": "brier",
        "O:E": "oe_ratio",
        "CITL": "citl",
        "Slope": "slope",
    }.items():
        numbers = [float(text) for text in re.findall(r"-?[\d.]+", shown[title].replace("−", "-"))]
        assert numbers == pytest.approx([getattr(pooled, name), *getattr(pooled, f"{name}_ci")], abs=0.005)
    (_, _, row, *_), _ = two_sites.table("threshold of 0.5, pooled")
    assert row[1] == "{tp} / {fp} / {fn} / {tn}".format(**dict(pooled.confusion))


def test_the_meta_analysis_of_the_auc_leaves_the_logit_scale(twenty_sites):
    meta = twenty_sites.results.models["full"].held_out.meta["logit_auc"]
    row = twenty_sites.csv("meta_analysis")[0]
    ends = [float(row[f"prediction_interval_{end}"]) for end in ("lower", "upper")]
    assert [float(row["estimate"]), *ends] == pytest.approx(expit([meta.estimate, *meta.prediction_interval]), abs=5e-5)
    assert f"{ends[0]:.2f} to {ends[1]:.2f}" in twenty_sites.figure("forest-held_out-full")


def test_every_site_has_a_calibration_curve_or_the_reason(twenty_sites):
    figure = twenty_sites.figure("calibration-held_out-full")
    assert figure.count("fill-opacity") == 1 + 18
    assert "Not shown for tiny. The site declined" in figure
    assert "Not shown for rare. Withheld" in figure


def test_the_flow_adds_up(two_sites, twenty_sites):
    assert all(text in two_sites.figure("flow") for text in ("assessed: 800", "excluded: 16", "analysed: 784"))
    assert two_sites.table("Reasons for exclusion")[0][1] == ["north", "clinical value missing", "8"]
    figure = twenty_sites.figure("flow")
    assert f"assessed: at least {twenty_sites.results.pools['training'].n:,}" in figure
    assert "Sites invited: 20" in figure and "privacy rules: tiny" in figure


def test_a_site_that_was_left_out_is_named(two_sites, tmp_path):
    results = two_sites.results
    results.sites["east"] = SiteResult(role="training", status="left out", reason="It did not answer.")
    write_report(results, tmp_path)
    report = Report(tmp_path)
    assert "Left out by choice: east" in report.figure("flow")
    assert "go on without east" in report.section("methods").text
    assert "It did not answer." in report.table("Patients at each site")[1]


def test_synthetic_data_are_named_on_everything_that_can_be_passed_on(two_sites, one_site):
    assert "Synthetic data." in next(two_sites.page.all("header")).text
    for path in (*two_sites.out.glob("figures/*"), *two_sites.out.glob("tables/*")):
        assert "ynthetic" in path.read_text(encoding="utf-8"), path
    assert "ynthetic" not in one_site.html


def test_users_text_stays_text(many_models):
    assert "<img" not in many_models.html
    assert all(f"stage: {level}" in many_models.section("subgroups").text for level in MARKUP)
    assert MARKUP[2] in many_models.section("methods").text
    assert f"age ({MARKUP[0]})" in ElementTree.fromstring(many_models.figure("shift")).itertext()
    assert {row["level"] for row in many_models.csv("subgroups")} == {MARKUP[0], "'=1+1", MARKUP[2]}


def test_the_methods_tell_only_what_ran(one_site, two_sites, twenty_sites, many_models, clusters):
    topics = {
        "cross-validated in": [one_site, clusters],
        "leave-one-site-out": [twenty_sites],
        "external sites had no part": [two_sites, many_models],
        "meta-analysis": [twenty_sites, many_models, clusters],
        "DeLong's paired test": [two_sites, twenty_sites, many_models, clusters],
        "scores and not absolute risks": [one_site],
        "forward selection": [many_models],
        "neighbourhood component analysis": [clusters],
        "not checked by the phantom": [many_models, clusters],
        "reproduced the reference features": [],
    }
    reports = (one_site, two_sites, twenty_sites, many_models, clusters)
    for phrase, expected in topics.items():
        assert [report for report in reports if phrase in report.section("methods").text] == expected, phrase


def test_many_models_are_compared_in_a_matrix_of_row_less_column(many_models):
    labels = [label.text for label in next(many_models.section("comparisons").all("figure")).all("text")]
    first = many_models.results.comparisons[0]
    assert (first.stage, first.first, first.second) == ("external", "lkb", "weibull")
    cell = labels[labels.index("weibull", len(many_models.results.models) - 1) + 1]
    assert float(cell.replace("−", "-").rstrip("*")) == pytest.approx(-first.pooled.difference, abs=0.005)


def test_clusters_get_their_figures_and_stay_out_of_the_cohort_table(clusters):
    assert "cluster1_" not in clusters.section("cohort").text
    assert sum("cluster" in row["variable"] for row in clusters.csv("cohort_by_outcome")) == 24 * 3
    rho = {row.variable: row.spearman for row in clusters.results.cohort.rows}
    for row in clusters.csv("cluster_correlation"):
        assert float(row["spearman"]) == rho[f"Parotid_L.cluster{row['connectivity']}_{float(row['threshold_gy']):g}"]
    assert "Connectivity 2" in clusters.figure("cluster-auc")
    captions = [caption.text for caption in clusters.section("feature-weighting").all("figcaption")]
    assert len(captions) == 3 and "“svm” and “knn”" in captions[0]
    quartiles = clusters.results.models["baseline"].cross_validated.repeats.accuracy
    assert f"{quartiles.median:.2f} ({quartiles.lower:.2f} to {quartiles.upper:.2f})" in clusters.figure("repeats")


def test_a_learning_curve(two_sites, tmp_path):
    results = two_sites.results
    results.models["full"].network = NetworkFit(
        description="made-up network",
        parameters=1000,
        settings={"dropout": 0.2},
        oversampling=1,
        validation_patients=0,
        epochs=[2, 4],
        training_loss=[0.7, 0.6],
        validation_loss=[None, None],
        kept_round=2,
    )
    results.study["models"]["full"] = DenseNetSpec(kind="densenet40").model_dump(mode="json")
    write_report(Results.model_validate(results.model_dump()), tmp_path)
    report = Report(tmp_path)
    assert "federated averaging for 2 rounds, with dropout = 0.2" in report.section("methods").text
    assert [(row["epochs"], row["kept"]) for row in report.csv("learning_curves")] == [("2", "False"), ("4", "True")]
    assert "Validation loss is not shown for full" in report.figure("learning-curves")


def test_a_model_keeps_its_colour_in_every_figure(clusters):
    def colour(figure, model):
        before_label = re.split(rf">{model}[,:] ", clusters.figure(figure))
        assert len(before_label) == 2
        return re.findall(r'stroke="(#\w+)"', before_label[0])[-1]

    figures, models = ("curves-cross_validated", "cluster-roc-cross_validated"), ("baseline", "clinical")
    overlaid, by_connectivity = ([colour(figure, model) for model in models] for figure in figures)
    assert overlaid == by_connectivity
    assert len(set(overlaid)) == 2


def test_many_models_show_their_calibration_without_a_click(many_models):
    section = many_models.section("calibration")
    unfolded = " ".join(child.text for child in section.children if getattr(child, "tag", "") == "figure")
    assert [name for name in many_models.results.models if name not in unfolded] == []


def test_successive_cluster_thresholds_are_named_as_a_run():
    names = [f"Parotid_L.cluster1_{gy}" for gy in (1, 2, 3, 5, 6)] + ["Parotid_R.cluster1_7", "x_1", "x_2", "x_3"]
    assert with_cluster_runs(names) == ["Parotid_L.cluster1_1 to 3", *names[3:]]
