"""Every CSV file says which model, stage and site each row is about."""

import pandas as pd

PLACE = ["model", "stage", "scope", "site"]
KEYS = {
    "ranking": ["model"],
    "dose_response": ["model", "variable", "value"],
    "missing": ["site", "variable"],
    "grades": [*PLACE, "event"],
    "incidence": ["role", "site", "time"],
    "incidence_by_risk": ["model", "stage", "group", "time"],
    "competing_coefficients": ["model", "term"],
    "assumptions": ["model", "term"],
    "univariable": ["model", "term"],
    "effect_tests": ["model", "kind", "of"],
    "updates": ["model", "parameter"],
    "lkb": ["model", "parameter"],
    "flow": ["site"],
    "exclusions": ["site", "cause"],
    "cohort_by_outcome": ["variable", "dose", "group", "level"],
    "cohort_by_site": ["variable", "dose", "site", "level"],
    "shift": ["variable", "dose", "site"],
    "correlations": ["first", "second"],
    "performance": PLACE,
    "threshold": PLACE,
    "meta_analysis": ["model", "stage", "metric"],
    "calibration_curves": [*PLACE, "predicted"],
    "calibration_groups": [*PLACE, "group"],
    "roc_curves": [*PLACE, "false_positive_rate", "sensitivity"],
    "decision_curves": [*PLACE, "threshold"],
    "repeats": ["model", "measure"],
    "subgroups": ["model", "stage", "variable", "level"],
    "comparisons": ["stage", "first", "second", "scope", "site"],
    "cluster_correlation": ["structure", "dose", "connectivity", "threshold_gy"],
    "nca_loss": ["model", "lambda"],
    "nca_weights": ["model", "term"],
    "coefficients": ["model", "term"],
    "stepwise": ["model", "predictor"],
    "tuning": ["model", "setting"],
    "selection": ["model", "term"],
    "tripod": ["topic"],
}


def test_the_key_columns_of_every_table_name_each_row_once(any_report):
    results = any_report.results
    known = {
        "model": set(results.models),
        "stage": {stage for model in results.models.values() for stage in model.stages()},
        "scope": {"pooled", "site"},
    }
    for path in (any_report.out / "tables").glob("*.csv"):
        table, keys = pd.read_csv(path, dtype=str, keep_default_na=False), KEYS[path.stem]
        assert set(keys) <= set(table), (path.name, list(table))
        assert not table.duplicated(keys).any(), path.name
        for column in known.keys() & set(table):
            assert set(table[column]) <= known[column], (path.name, column)
        if "scope" in keys:
            assert set(table.site[table.scope == "site"]) <= set(results.sites), path.name


def test_decision_curves_have_the_models_name_and_its_net_benefit(two_sites):
    table = pd.read_csv(two_sites.out / "tables" / "decision_curves.csv")
    rows = table.query("model == 'too_high' and stage == 'external' and scope == 'pooled'")
    curve = two_sites.results.models["too_high"].external.pooled.decision_curve
    assert (rows.net_benefit.tolist(), rows.lower.tolist()) == (curve.model, curve.lower)
