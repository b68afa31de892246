"""The page that travels with a saved network: what it is for, how it was made, how it did, and how to run it."""

import re

from fedntcp_common.models.model_file import ARRAY_FILE, ModelFile
from fedntcp_common.models.network import NetworkEquation
from fedntcp_server.report.views import Overview, View
from fedntcp_server.report.wording import MEASURES, metric_cell, size_cell, text_of
from fedntcp_server.results import Results

CARD_FILE = "MODEL_CARD.md"
_MEASURES = ("auc", "brier", "oe_ratio", "slope")


def model_card(name: str, model: ModelFile, results: Results) -> str:
    equation, result = model.equation, results.models[name]
    assert isinstance(equation, NetworkEquation)
    dose = (
        f"EQD2 (α/β = {model.features.alpha_beta_gy:g} Gy)" if model.features and model.dose == "eqd2" else "physical"
    )
    protons = (
        "; physical dose for protons and ions, not Gy(RBE)"
        if model.features and model.features.proton_dose == "physical"
        else ""
    )
    facts = {
        "Predicts": f"{model.full_endpoint}, as a {model.output}",
        "Network": equation.architecture.describe(),
        "Dose": f"{dose}, scaled from 0 to {equation.dose_scale_gy:g} Gy{protons}",
        "Origin": model.source,
        "Training sites": ", ".join(model.training_sites),
    }
    if results.settings.include:
        facts["Eligible patients"] = "; ".join(results.settings.include)
    if fit := result.network:
        facts["Weights"] = f"{fit.parameters:,}, from round {fit.kept_round} of {len(fit.epochs)}"
        facts["Settings"] = ", ".join(f"{key} = {value:g}" for key, value in fit.settings.items())
        if fit.validation_patients:
            facts["Early stopping"] = f"on {fit.validation_patients} of those patients, who were not trained on"
        if fit.oversampling > 1:
            facts["Oversampling"] = f"each event was shown {fit.oversampling:.2f} times; the output is corrected for it"
    limits = [caution.text for caution in results.cautions if caution.model in (name, None)]
    lines = [
        f"# {_text(model.title)}",
        "",
        "A research model. It is not a medical device. Validate it at each hospital before it is used there.",
        *(["The data were synthetic, so it says nothing clinical."] if results.synthetic else []),
        "",
        *(f"- **{key}:** {_text(value)}" for key, value in facts.items()),
        "",
        "## Performance",
        "",
        f"| Validation | Events / n | {' | '.join(MEASURES[own] for own in _MEASURES)} |",
        "|---|---|---|---|---|---|",
        *map(_row, Overview(results).by_model[name]),
        "",
        "Brackets hold 95% confidence intervals. Apparent performance is on the training patients, and is optimistic.",
        "",
        "## Limits",
        "",
        "- A network's weights can reveal its training patients' data. Share this folder only as the sites agreed.",
        *(f"- {_text(limit)}" for limit in limits),
        "",
        "## Use",
        "",
        "    fedntcp predict THIS_FOLDER site.toml --out risks.csv",
        "    fedntcp explain THIS_FOLDER site.toml PATIENT_ID --out pictures",
        "",
        f"`{ARRAY_FILE}` holds the weights under torch's names, after the prefix `network.`.",
    ]
    return "\n".join(lines) + "\n"


def _row(view: View) -> str:
    cells = (size_cell(view.stage.pooled), *(metric_cell(view.stage.pooled, name) for name in _MEASURES))
    return f"| {view.title} | {' | '.join(map(text_of, cells))} |"


def _text(value: str) -> str:
    """Names come from the study file, and must not become links or markup."""
    return re.sub(r"([\\`*<\[\]|])", r"\\\1", " ".join(value.split()))
