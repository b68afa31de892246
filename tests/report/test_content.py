"""What the page, the tables and the figures say, against the results."""

import re
from collections import Counter
from urllib.parse import unquote
from xml.etree import ElementTree

import docx
import pytest
from scipy.special import expit

from federations import logistic, made_up_cohort
from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.models.network_specs import DenseNetSpec
from fedntcp_server.report.charts import Grid
from fedntcp_server.report.labels import Labels
from fedntcp_server.report.wording import NO_REASON, estimate
from fedntcp_server.results import NetworkFit, Results, SiteResult
from report.reports import MARKUP, Report

PRINTED_LABEL = "$\\frac{a$ <b>年齢</b> ??"


def test_the_page_needs_nothing_else_and_its_links_lead_somewhere(any_report):
    tags = {node.tag for node in any_report.page.all()}
    assert not tags & {"script", "link", "img", "image", "iframe", "object"}
    assert not re.search(r"url\(|@import", next(any_report.page.all("style")).raw)
    links = {unquote(link.attributes["href"]) for link in any_report.page.all("a")}
    anchors = [f"#{section.attributes['id']}" for section in any_report.page.all("section")]
    out = any_report.out
    tables, figures = (
        {path.relative_to(out).as_posix() for path in out.glob(f"{own}/*")} for own in ("tables", "figures")
    )
    assert len(set(anchors)) == len(anchors)
    assert {*anchors, *figures} <= links <= {*anchors, *figures, *tables}


def test_it_has_a_papers_order_and_then_a_section_for_each_model(any_report):
    titles = [heading.text for heading in any_report.page.all("h2")]
    assert titles[:7] == ["Conclusion", "Patients", "Models", "Performance", "Calibration", "Clinical use", "Methods"]
    ranked = [f"Model “{row['model']}”" for row in any_report.csv("ranking")]
    assert [title for title in titles if title in ranked] == ranked and len(ranked) == len(any_report.results.models)
    assert "not a medical device" in next(any_report.page.all("header")).text


def test_every_caution_is_given_once(any_report):
    shown = Counter(re.sub(r"^Caution. (Model “.*?”: )?", "", item.text) for item in any_report.page.all("li"))
    given = Counter(caution.text for caution in any_report.results.cautions)
    assert {text: shown[text] for text in given} == given


def test_no_curve_is_drawn_twice(any_report):
    """Two models can rank patients alike, so this counts the curves of the results."""
    plots = [plot for own in any_report.figures() if isinstance(own.chart, Grid) for plot in own.chart.plots]
    drawn = Counter((tuple(line.x), tuple(line.y)) for plot in plots for line in plot.series)
    held = Counter()
    stages = [stage for model in any_report.results.models.values() for stage in model.stages().values()]
    for stage in [*stages, *(own for one in stages for own in one.grades.values())]:
        for own in [stage.pooled, *stage.sites.values()] if len(stage.sites) > 1 else [stage.pooled]:
            if own.roc:
                held[tuple(own.roc.false_positive_rate), tuple(own.roc.sensitivity)] += 1
                held[tuple(own.calibration_curve.predicted), tuple(own.calibration_curve.observed)] += 1
                held[tuple(own.decision_curve.threshold), tuple(own.decision_curve.model)] += 1
    assert any(drawn[curve] for curve in held) and all(drawn[curve] <= count for curve, count in held.items())


def test_every_figure_is_a_well_formed_file_without_notes(any_report):
    for path in any_report.out.glob("figures/*.svg"):
        root = ElementTree.parse(path).getroot()
        assert root.tag == "{http://www.w3.org/2000/svg}svg"
        assert not re.search(r"\b(nan|inf|None|Withheld|Not shown)\b", " ".join(root.itertext()))


def test_every_dash_has_its_reason(any_report):
    assert NO_REASON not in any_report.html
    assert not re.search(r"\b(nan|None)\b", next(any_report.page.all("main")).text)
    for box in any_report.page.all("div"):
        notes = [note.text for note in box.all("p")]
        for cell in box.all("td"):
            if cell.text.startswith("–"):
                (mark,) = cell.all("sup")
                assert f"{mark.text} {mark.attributes['title']}" in notes


def test_the_word_file_has_the_main_tables_as_the_page_shows_them(any_report):
    document = docx.Document(any_report.out / "tables" / "main-tables.docx")
    in_word = [[" ".join(cell.text.split()) for cell in row.cells] for table in document.tables for row in table.rows]
    main = [node for node in next(any_report.page.all("main")).children if getattr(node, "tag", "") == "section"]
    on_page = [
        [cell.text for cell in row.children if not isinstance(cell, str)] for own in main for row in own.all("tr")
    ]
    assert [row[: len(shown)] for row, shown in zip(in_word, on_page, strict=True)] == on_page


def test_table_one_has_the_outcome_and_marks_the_external_site(two_sites):
    table = made_up_cohort({"north": 400, "west": 400}).drop(index=range(0, 800, 50))
    west = table[table.site == "west"]
    (header, patients, outcome, dose, median, *_), _ = two_sites.table("Table 1. Characteristics")
    assert header == ["", "All patients", "north", "west (external)"]
    assert patients == ["Patients", "784", "392", "392"]
    assert outcome[1::2] == [f"{own.outcome.sum()} ({own.outcome.mean():.1%})" for own in (table, west)]
    assert dose[0] == "Mean heart dose, Gy" and re.fullmatch(r"\d+\.\d \(\d+\.\d\)", dose[3])
    assert float(dose[3].split()[0]) == pytest.approx(west.dose.mean(), abs=0.15)
    quartiles = [float(text) for text in re.findall(r"[\d.]+", median[3])]
    assert quartiles == pytest.approx(west.dose.quantile([0.5, 0.25, 0.75]).tolist(), abs=0.5)


def test_levels_and_the_outcome_take_their_labels(tmp_path):
    table = made_up_cohort({"a": 150})
    table["sex"] = table.smoker.map({0: "F", 1: "M"})
    body = '[variables.sex]\nlevels = ["F", "M"]\nlevel_labels = { F = "women", M = "men" }\n'
    results = Report.of_study(
        tmp_path, table, body + logistic("m", ["sex", "dose"]), figures="none"
    ).results.model_dump()
    results["study"]["outcome"] = {"column": "outcome", "label": "Dry mouth at 6 months"}
    report = Report.of_results(Results.model_validate(results), tmp_path / "labelled")
    labels = [row[0] for row in report.table("Table 1")[0]]
    assert {"Outcome: Dry mouth at 6 months", "Sex: men"} <= set(labels)
    assert ["Sex: men", "against women"] in [row[:2] for row in report.table("Effects of")[0]]


@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("Parotid_L.Dmean", "Mean dose, left parotid, Gy (EQD2)"),
        ("Glnd_Submands.V30", "Volume receiving 30 Gy, both submandibular glands, % (EQD2)"),
        ("Bone_Mandible.D0.5cc", "Dose to 0.5 cc, mandible, Gy (EQD2)"),
        ("Rectum.gEUD8", "gEUD (a = 8), rectum, Gy (EQD2)"),
        ("Parotid_Contra.volume_cc", "Volume, contralateral parotid, cc"),
        ("My_ROIs.V20cc", "Volume receiving 20 Gy, My_ROIs, cc (EQD2)"),
        ("Lungs-GTV.V20", "Volume receiving 20 Gy, both lungs minus GTV, % (EQD2)"),
        ("pN_stage", "pN stage"),
    ],
)
def test_variables_get_a_readable_label_by_themselves(two_sites, name, heading):
    assert Labels(two_sites.results).heading(name, "eqd2") == heading


def test_an_interval_never_reads_as_a_single_number():
    assert estimate(1.0012, (1.0004, 1.0021)) == "1.001 (1.000 to 1.002)"
    assert estimate(0.784, (0.661, 0.872)) == "0.78 (0.66 to 0.87)"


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
    titles = {"AUC": "auc", "Brier score": "brier", "O:E ratio": "oe_ratio", "Calibration slope": "slope"}
    for caption, within, more in (
        ("Performance in each", None, {}),
        ("Performance by site", two_sites.model("full"), {"Calibration intercept": "citl", "Log loss": "log_loss"}),
    ):
        (header, _, row, *_), _ = two_sites.table(caption, within)
        shown = dict(zip(header, row, strict=True))
        for title, name in (titles | more).items():
            numbers = [float(text) for text in re.findall(r"-?[\d.]+", shown[title].replace("−", "-"))]
            assert numbers == pytest.approx([getattr(pooled, name), *getattr(pooled, f"{name}_ci")], abs=0.0051)
    (_, row, *_), _ = two_sites.table("Classification when a prediction of 0.5")
    assert row[1] == "{tp} / {fp} / {fn} / {tn}".format(**dict(pooled.confusion))


def test_the_meta_analysis_of_the_auc_leaves_the_logit_scale(twenty_sites):
    meta = twenty_sites.results.models["full"].held_out.meta["logit_auc"]
    row = twenty_sites.csv("meta_analysis")[0]
    ends = [float(row[f"prediction_interval_{end}"]) for end in ("lower", "upper")]
    assert [float(row["estimate"]), *ends] == pytest.approx(expit([meta.estimate, *meta.prediction_interval]), abs=5e-5)
    assert f"{ends[0]:.2f} to {ends[1]:.2f}" in twenty_sites.figure("forest-full")


def test_every_site_has_a_calibration_curve_or_the_reason(twenty_sites):
    figures = [figure for figure in twenty_sites.figures() if figure.name == "calibration-full"]
    sites = twenty_sites.results.models["full"].held_out.sites
    drawn = [plot.title for figure in figures for plot in figure.chart.plots]
    assert [title for title in drawn if title in sites] == [name for name in sites if name not in ("tiny", "rare")]
    notes = " ".join(figure.note for figure in figures)
    assert "no curve for tiny. The site declined" in notes and "no curve for rare. Withheld" in notes


def test_the_flow_adds_up(two_sites, twenty_sites):
    assert all(text in two_sites.figure("flow") for text in ("assessed: 800", "excluded: 16", "analysed: 784"))
    assert two_sites.table("Reasons for exclusion")[0][1] == ["north", "clinical value missing", "8"]
    assert two_sites.table("Patients without a value")[0][1:] == [["Age", "8", "8"]]
    figure = twenty_sites.figure("flow")
    assert f"assessed: at least {twenty_sites.results.pools['training'].n:,}" in figure
    assert "Sites invited: 20" in figure and "privacy rules: tiny" in figure


def test_a_site_that_was_left_out_is_named(two_sites, tmp_path):
    results = two_sites.results
    results.sites["east"] = SiteResult(role="training", status="left out", reason="It did not answer.")
    (tmp_path / "results.json").write_text(results.model_dump_json())
    report = Report.of_results(results, tmp_path)
    assert "Left out by choice: east" in report.chart("flow").trunk[0][1]
    assert "go on without east" in report.section("methods").text
    assert "It did not answer." in report.table("Patients at each site")[1]


def test_synthetic_data_are_named_on_everything_that_can_be_passed_on(two_sites, one_site):
    assert "Synthetic data." in next(two_sites.page.all("header")).text
    for path in (*two_sites.out.glob("figures/*.svg"), *two_sites.out.glob("tables/*.csv")):
        assert "ynthetic" in path.read_text(encoding="utf-8"), path
    assert "Synthetic" in docx.Document(two_sites.out / "tables" / "main-tables.docx").paragraphs[1].text
    assert "ynthetic" not in one_site.html


def test_users_text_stays_text(many_models):
    assert "<img" not in many_models.html
    assert all(f"Stage: {level}" in many_models.model("terms").text for level in MARKUP)
    assert MARKUP[2] in many_models.model("a-b").text
    assert PRINTED_LABEL in ElementTree.fromstring(many_models.figure("correlations")).itertext()
    word = docx.Document(many_models.out / "tables" / "main-tables.docx")
    assert f"{PRINTED_LABEL}, {MARKUP[0]}" in [row.cells[0].text for row in word.tables[1].rows]
    assert {row["level"] for row in many_models.csv("subgroups")} == {MARKUP[0], "'=1+1", MARKUP[2]}


def test_the_methods_tell_only_what_ran(one_site, two_sites, twenty_sites, many_models, clusters):
    def methods(report):
        return report.section("methods").text + report.section("further-methods").text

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
        assert [report for report in reports if phrase in methods(report)] == expected, phrase


def test_many_models_are_compared_in_a_matrix_of_row_less_column(many_models):
    matrix, models = many_models.chart("comparisons-external"), many_models.results.models
    for row, cells in zip(matrix.rows, matrix.cells, strict=True):
        for column, (value, _) in zip(matrix.columns, cells, strict=False):
            expected = models[row].external.pooled.auc - models[column].external.pooled.auc
            assert value == pytest.approx(expected, abs=0.02)


def test_clusters_get_their_figures_and_stay_out_of_the_cohort_table(clusters):
    assert "cluster above" not in clusters.section("patients").text + clusters.section("cohort").text
    assert sum("cluster" in row["variable"] for row in clusters.csv("cohort_by_outcome")) == 24 * 3
    rho = {row.variable: row.spearman for row in clusters.results.cohort.rows}
    for row in clusters.csv("cluster_correlation"):
        assert float(row["spearman"]) == rho[f"Parotid_L.cluster{row['connectivity']}_{float(row['threshold_gy']):g}"]
    assert "Connectivity 2" in clusters.figure("cluster-correlation")
    assert "Connectivity 2" in clusters.figure("cluster-auc")
    assert len([figure for figure in clusters.figures() if figure.name.startswith("nca-")]) == 2
    assert "predictors with the largest weights" in clusters.model("clinical").text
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
    report = Report.of_results(Results.model_validate(results.model_dump()), tmp_path)
    assert "federated averaging for 2 rounds, with dropout = 0.2" in report.section("methods").text
    assert [(row["epochs"], row["kept"]) for row in report.csv("learning_curves")] == [("2", "False"), ("4", "True")]
    assert "Learning curve of the final fit" in report.model("full").text


def test_a_model_keeps_its_colour_in_the_main_part(many_models):
    calibration = {plot.title: plot.series[1].style.colour for plot in many_models.chart("calibration").plots}
    for plot in many_models.chart("curves").plots:
        assert {line.label: line.style.colour for line in plot.series}.items() >= calibration.items()
    assert len(set(calibration.values())) == 6


def test_successive_cluster_thresholds_are_named_as_a_run():
    names = [f"Parotid_L.cluster1_{gy}" for gy in (1, 2, 3, 5, 6)] + ["Parotid_R.cluster1_7", "x_1", "x_2", "x_3"]
    assert with_cluster_runs(names) == ["Parotid_L.cluster1_1 to 3", *names[3:]]
