"""Federated training against plain torch loops, and whole studies."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from scipy.special import logit
from typer.testing import CliRunner

from federations import unrounded
from fedntcp.main import app
from fedntcp_client.cohort.columns import Columns, Rows
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.networks.classification import LocalTraining
from fedntcp_client.networks.explanation import _integrated_gradients, explain
from fedntcp_client.networks.fastest import fastest_engine
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.models.model_file import read_model
from fedntcp_common.networks.architectures import build, initial_weights
from fedntcp_common.networks.inference import centred_maps
from fedntcp_common.study.study_file import read_study
from fedntcp_server.outputs.model_card import model_card
from networks.heads import DENSENET, RCNN, run, saved, write_site

pytestmark = pytest.mark.usefixtures("quickly")

FIXED_POINT_STEP = 2.0**-22
EXACT = {"precision": "float32"}


def patients_of(site, folder):
    study, site = read_study(folder / "study.toml"), read_site_file(site)
    cohort = cohort_for(site, study)
    return Rows(Columns(cohort, study.inputs, {}, site.clinical), np.arange(len(cohort.outcome))), cohort.outcome


def train_locally(folder, site, rounds, rounded=False):
    """One optimiser and one network from start to end. Only the batches and the layers are the product's."""
    spec, equation = read_study(folder / "study.toml").models["net"], saved(folder)
    (recipe,) = spec.recipes()
    training = LocalTraining(spec, recipe, equation, *patients_of(site, folder))
    engine = fastest_engine(equation.architecture, {recipe.batch_size}, "float32")
    network = engine.prepare(build(equation.architecture, initial_weights(equation.architecture, 0), recipe.dropout))
    kind, extra = (torch.optim.Adam, {}) if spec.optimiser == "adam" else (torch.optim.SGD, {"momentum": 0.9})
    optimiser = kind(network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True, **extra)
    for number in range(rounds):
        if number >= spec.decay_after * rounds:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate / 10
        anchors = [parameter.detach().clone() for parameter in network.parameters()]
        rng = np.random.default_rng([0, number, *site.parent.name.encode()])
        plan = training.epoch(np.exp(-equation.offset), rng)
        torch.manual_seed(int(rng.integers(2**63)))
        for batch in training.batches(plan, engine, rng):
            logits = engine.forward(network, *batch.inputs).cpu()
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.target)
            if spec.fedprox:
                pairs = zip(network.parameters(), anchors, strict=True)
                loss = loss + spec.fedprox / 2 * sum((now - then).square().sum() for now, then in pairs)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        for now, then in zip(network.parameters(), anchors, strict=True) if rounded else ():
            now.data.copy_(then + ((now - then) / FIXED_POINT_STEP).round() * FIXED_POINT_STEP)
    return {name: parameter.detach().cpu().numpy() for name, parameter in network.named_parameters()}


def largest_gap(expected, found):
    return max(np.abs(array - found[name]).max() for name, array in expected.items())


@pytest.mark.parametrize(
    "model",
    [
        RCNN | {"epochs": 4},
        RCNN | {"fedprox": 4.0},
        RCNN | {"optimiser": "adam", "learning_rate": 0.0001, "weight_decay": 0.1, "dropout": 0.3},
        DENSENET | {"batch_size": 9, "predictors": ["age"]},
    ],
    ids=["sgd", "fedprox", "adam", "densenet"],
)
@pytest.mark.usefixtures("to_the_bit")
def test_one_site_equals_local_training_up_to_the_fixed_point_step(tmp_path, sites, model):
    """Training is chaotic, so the local loop takes the same rounding after each epoch. Then no bit may differ."""
    run(tmp_path, [sites["a"], sites["ext"]], net=model | EXACT)
    expected, federated = train_locally(tmp_path, sites["a"], model["epochs"], rounded=True), saved(tmp_path)
    assert largest_gap(expected, initial_weights(federated.architecture, 0)) > 1000 * FIXED_POINT_STEP
    assert largest_gap(expected, federated.weights) == 0


@pytest.mark.usefixtures("to_the_bit")
def test_a_round_is_the_mean_of_the_sites_by_their_samples(tmp_path, sites):
    result = run(tmp_path, sites.values(), net=RCNN | EXACT | {"epochs": 1}).models["net"]
    assert (result.n, result.events, result.network.oversampling) == (33, 12, 21 / 12)
    assert saved(tmp_path).offset == pytest.approx(logit(12 / 33))
    a, b = (train_locally(tmp_path, sites[name], rounds=1) for name in "ab")
    share = (12 + 6 * 21 / 12) / 42
    expected = {name: share * a[name] + (1 - share) * b[name] for name in a}
    assert largest_gap(expected, saved(tmp_path).weights) <= 2 * FIXED_POINT_STEP


def test_batch_normalisation_has_the_pooled_statistics_at_the_final_weights(tmp_path, sites):
    run(tmp_path, sites.values(), net=DENSENET)
    equation = saved(tmp_path)
    patients = [patients_of(sites[name], tmp_path)[0] for name in "ab"]
    maps = torch.cat([centred_maps(equation, own, range(len(own.index)), torch.device("cpu")) for own in patients])
    features = build(equation.architecture, equation.weights).features
    variance, mean = torch.var_mean(features.conv0(maps), dim=(0, 2, 3, 4), correction=0)
    torch.testing.assert_close(features.norm0.running_mean, mean, rtol=1e-4, atol=1e-6)
    torch.testing.assert_close(features.norm0.running_var, variance, rtol=1e-4, atol=1e-6)


@pytest.mark.usefixtures("to_the_bit")
def test_an_external_site_shapes_nothing(tmp_path, sites):
    model = RCNN | {"dose_scale_gy": "training", "epochs": 1}
    run(tmp_path / "one", sites.values(), net=model)
    run(tmp_path / "two", [sites["a"], sites["b"], write_site(tmp_path / "ext", 7, 3)], net=model)
    one, two = saved(tmp_path / "one"), saved(tmp_path / "two")
    assert largest_gap(one.weights, two.weights) == 0
    assert one.dose_scale_gy == two.dose_scale_gy == 70


@pytest.mark.usefixtures("to_the_bit")
def test_a_resumed_run_equals_an_undisturbed_one(tmp_path, sites):
    model, top = DENSENET | {"epochs": 3, "patience": 3}, 'external_sites = ["ext"]\ninner_folds = 3'
    whole = run(tmp_path / "whole", sites.values(), top, net=model)
    asked = []

    def interrupt(number, activity):
        asked.append(activity)
        if [own.endswith("round 2 of 3") for own in asked].count(True) == 3 and "stopped" not in asked:
            asked.append("stopped")  # the sites have trained, and the coordinator has not yet kept the round
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "resumed", sites.values(), top, interrupt, net=model)
    resumed = run(tmp_path / "resumed", sites.values(), top, interrupt, net=model)
    assert not any("round 1 of 3" in activity for activity in asked[asked.index("stopped") :])
    assert resumed.model_dump(exclude={"finished"}) == whole.model_dump(exclude={"finished"})
    assert largest_gap(saved(tmp_path / "whole").weights, saved(tmp_path / "resumed").weights) == 0
    assert not (tmp_path / "resumed" / "out" / ".unfinished").exists()


@pytest.mark.usefixtures("to_the_bit")
def test_early_stopping_keeps_the_best_round(tmp_path, sites, exact):
    model = RCNN | {"learning_rate": 0.2, "decay_after": 1, "epochs": 30, "patience": 2}
    top = 'external_sites = ["ext"]\ninner_folds = 2'
    result = run(tmp_path / "long", sites.values(), top, net=model).models["net"]
    fit = result.network
    assert len(fit.validation_loss) == fit.kept_round + 2 < 30
    assert fit.kept_round == 1 + np.argmin(fit.validation_loss) and result.n + fit.validation_patients == 33
    run(tmp_path / "short", sites.values(), top, net=model | {"epochs": fit.kept_round})
    assert largest_gap(saved(tmp_path / "long").weights, saved(tmp_path / "short").weights) == 0


def test_nested_grid_search_in_every_stage_stays_within_its_plan(tmp_path, sites, exact):
    model = RCNN | {"optimiser": "adam", "learning_rate": [1e-9, 0.003], "epochs": [1, 3], "decay_after": 1}
    top = 'external_sites = ["ext"]\ninner_folds = 2\nleave_one_site_out = true'
    asked, plans = [], []
    results = run(tmp_path, sites.values(), top, lambda _, text: asked.append(text), plans.append, net=model)
    result = results.models["net"]
    assert set(result.stages()) == {"external", "held_out", "apparent"}
    assert result.held_out.pooled.n == 33 and result.held_out.sites["b"].auc is not None
    loss = result.tuning.loss
    assert (
        loss[0] == pytest.approx(loss[1], abs=1e-4) and loss[2] != loss[3] and result.tuning.chosen == np.argmin(loss)
    )
    assert result.network.settings.items() >= result.tuning.candidates[result.tuning.chosen].items()
    fits = {(n, text) for n, text in enumerate(asked) if "round 1 of" in text and asked[n - 1] != text}
    assert len(fits) == 3 * (1 + 2 * 2) and plans[0].startswith("net: 15 fits of")


def test_a_network_is_cross_validated_beside_a_logistic_model(tmp_path, sites):
    top = "cross_validation = { folds = 2 }"
    model = RCNN | {"epochs": 4, "max_rounds": 2}
    dvh = {"kind": "logistic", "predictors": ["Bone_Mandible.Dmean"], "ridge": 1}
    results = run(tmp_path, [sites["a"], sites["b"]], top, net=model, dvh=dvh)
    result = results.models["net"]
    assert result.network.epochs == [2, 4]
    assert result.cross_validated.pooled.n == 33
    assert result.cross_validated.pooled.log_loss != result.apparent.pooled.log_loss
    assert any(comparison.stage == "cross_validated" for comparison in results.comparisons)


def test_a_recalibrated_network_learns_that_dose_matters(tmp_path, sites):
    model = RCNN | {"optimiser": "adam", "learning_rate": 0.001, "epochs": 16, "max_rounds": 4, "decay_after": 1}
    model |= {"recalibrate": "intercept", "rotation_degrees": 0, "crop_mm": 0, "flip": False}
    result = run(tmp_path, sites.values(), 'external_sites = ["ext"]\ninner_folds = 2', net=model).models["net"]
    assert result.external.pooled.auc > 0.8 and len(result.definition["recalibration"]) == 1


def test_a_predictor_that_few_patients_have_costs_only_that_network(tmp_path, sites):
    site, said = write_site(tmp_path / "a", 12, 6), []
    table = pd.read_csv(site.parent / "clinical.csv")
    table.assign(implant=(table.index == 3).astype(int)).to_csv(site.parent / "clinical.csv", index=False)
    joined = DENSENET | {"predictors": ["age", "implant"]}
    results = run(
        tmp_path, [site], "", on_plan=said.append, joined=joined, plain={"kind": "logistic", "predictors": ["age"]}
    )
    assert said[0].startswith("Model 'joined' will not be trained: fewer than 3") and "'implant'" in said[0]
    assert (list(results.models), list(results.failed_models)) == (["plain"], ["joined"])


def test_divergence_stops_the_run_with_its_cause(tmp_path, sites):
    with pytest.raises(
        InputError, match=r"net: all patients, training round 1 of 3: Site 'a' .* lower its learning_rate"
    ):
        run(tmp_path, sites.values(), net=RCNN | {"learning_rate": 1e30})


def test_a_lack_of_memory_gives_a_remedy(tmp_path, sites, monkeypatch):
    monkeypatch.setattr(
        "fedntcp_client.networks.classification.augmented", lambda *_: torch.empty(2**60, dtype=torch.int8)
    )
    with pytest.raises(InputError, match="out of memory; for a network, lower batch_size or raise voxel_mm"):
        run(tmp_path, sites.values(), net=RCNN)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, sites):
    folder = tmp_path_factory.mktemp("trained")
    with unrounded():
        return folder, run(folder, sites.values(), net=DENSENET | {"predictors": ["age"]}, rcnn=RCNN)


@pytest.mark.usefixtures("exact")
def test_predict_and_a_second_study_give_the_risks_that_were_validated(tmp_path, sites, trained):
    folder, results = trained
    model, external = folder / "out" / "models" / "net", results.models["net"].external.pooled
    arguments = ["predict", str(model), str(sites["ext"]), "--out", str(tmp_path / "risks.csv")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert pd.read_csv(tmp_path / "risks.csv").risk.sum() == pytest.approx(external.expected_events, rel=1e-6)
    again = run(tmp_path, [sites["ext"]], "", old={"kind": "published", "model": str(model)})
    assert again.models["old"].external.pooled.log_loss == pytest.approx(external.log_loss, rel=1e-6)


def test_a_saved_network_is_named_tensors_with_a_card(tmp_path, trained):
    model = trained[0] / "out" / "models" / "net"
    tensors = safetensors.numpy.load_file(model / "parameters.safetensors")
    assert tensors["network.features.conv0.weight"].shape == (4, 1, 7, 7, 7)
    card = (model / "MODEL_CARD.md").read_text(encoding="utf-8")
    assert "| External validation | 4 / 8 |" in card and "joined with age" in card and "synthetic" in card
    saved_model, results = read_model(model), trained[-1]
    protons = saved_model.model_copy(
        update={"features": saved_model.features.model_copy(update={"proton_dose": "physical"})}
    )
    assert "protons" not in card and "physical dose for protons" in model_card("net", protons, results)
    assert len(json.loads((trained[0] / "out" / "results.json").read_text())["models"]["net"]["network"]["epochs"]) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.clear(), "Copy the model's whole folder"),
        (lambda tensors: tensors.pop("network.head.0.bias"), "do not fit its architecture"),
        (lambda tensors: tensors["network.head.2.bias"].fill(np.nan), "not finite"),
    ],
)
def test_a_damaged_network_is_refused(tmp_path, sites, trained, change, message):
    model = trained[0] / "out" / "models" / "net"
    change(tensors := safetensors.numpy.load((model / "parameters.safetensors").read_bytes()))
    safetensors.numpy.save_file(tensors, tmp_path / "parameters.safetensors")
    (tmp_path / "model.toml").write_bytes((model / "model.toml").read_bytes())
    with pytest.raises(InputError, match=message):
        arguments = ["predict", str(tmp_path), str(sites["ext"]), "--out", str(tmp_path / "risks.csv")]
        CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_saliency_credits_the_voxels_that_matter_and_adds_up():
    def network(maps, terms):
        return 3 * maps[:, 0, 1, 2, 3] ** 2 - maps[:, 0, 0, 0, 0]

    maps, expected = torch.full((1, 1, 4, 4, 4), 0.5), torch.zeros(1, 1, 4, 4, 4)
    expected[0, 0, 1, 2, 3], expected[0, 0, 0, 0, 0] = 0.75, -0.5
    contributions, effect = _integrated_gradients(network, 0 * maps, maps, None)
    torch.testing.assert_close(contributions, expected)
    assert effect == 0.25


def test_saliency_is_that_of_the_dose_with_the_other_inputs_held(sites, trained):
    equation, (patients, _) = saved(trained[0], "rcnn"), patients_of(sites["ext"], trained[0])
    explanation = explain(equation, patients, 0)
    network, maps = build(equation.architecture, equation.weights).eval(), torch.tensor(explanation.maps[None])
    with_dose, without = (network(maps * torch.tensor([1, n, 1]).view(3, 1, 1, 1), torch.empty(1, 0)) for n in (1, 0))
    assert explanation.effect == pytest.approx((with_dose - without).item(), abs=1e-5)
    assert explanation.contributions.sum() == pytest.approx(explanation.effect, rel=0.05, abs=0.02)


def test_explain_draws_two_pictures_and_refuses_what_it_cannot_show(tmp_path, sites, trained):
    def explain_command(model, patient):
        arguments = ["explain", str(model), str(sites["ext"]), patient, "--out", str(tmp_path)]
        CliRunner().invoke(app, arguments, catch_exceptions=False)

    explain_command(model := trained[0] / "out" / "models" / "rcnn", "P01")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["P01-features.png", "P01-saliency.png"]
    with pytest.raises(InputError, match="has no patient 'P1'"):
        explain_command(model, "P1")
    with pytest.raises(InputError, match="is no network"):
        explain_command("beetz-2012", "P01")
