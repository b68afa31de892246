"""Automatic contours: how well a new segmentation network draws them, and how many a study used."""

from fedntcp_common.io.lists import listed
from fedntcp_common.io.words import counted
from fedntcp_server.report.blocks import Block, Cautions, Cell, Data, Figure, Section, Table, Text, grouped_rows
from fedntcp_server.report.charts.plot import Axis, Plot
from fedntcp_server.report.charts.styles import SERIES
from fedntcp_server.report.charts.svg import FULL_WIDTH
from fedntcp_server.report.sections.methods import federation_and_privacy
from fedntcp_server.report.wording import missing, number
from fedntcp_server.results import OrganAccuracy, Results, SiteResult, Summary

_MEASURES = {
    "dice": ("Dice", 2),
    "surface_distance_mm": ("Surface distance, mm", 1),
    "hausdorff95_mm": ("95% Hausdorff, mm", 1),
    "mean_dose_error_gy": ("Mean-dose error, Gy", 1),
    "absolute_dose_error_gy": ("Absolute error, Gy", 1),
}
_ROLES = {"external": "external validation", "training": "apparent: the network was trained on these patients"}


def contour_accuracy(results: Results) -> Section:
    assert results.segmentation
    by_site = sorted(results.segmentation.sites.items(), key=lambda item: results.sites[item[0]].role)
    rows = grouped_rows(
        (
            f"{name} ({_ROLES[results.sites[name].role]})",
            [_accuracy_row(organ, own, results.sites[name]) for organ, own in organs.items()],
        )
        for name, organs in by_site
    )
    records = [
        {"site": name, "role": results.sites[name].role, "organ": organ, "measure": measure}
        | {"n": summary.n, "mean": summary.mean, "sd": summary.sd, "implausible": own.implausible}
        | {"reasons": summary.reason or ""}
        for name, organs in by_site
        for organ, own in organs.items()
        for measure in _MEASURES
        for summary in [getattr(own, measure)]
    ]
    table = Table(
        "Automatic contours beside each site's own, as mean (standard deviation) over patients.",
        ["Organ", "Patients", *(title for title, _ in _MEASURES.values()), "Implausible"],
        rows,
        Data("contour_accuracy", records),
        "The error is the automatic contour's mean physical dose less the clinical contour's. Implausible contours "
        "count as they were drawn; a study that uses the network leaves those patients out.",
    )
    return Section("Accuracy of the contours", [Cautions([caution.text for caution in results.cautions]), table])


def _accuracy_row(organ: str, own: OrganAccuracy, site: SiteResult) -> list[Cell]:
    def cell(summary: Summary, decimals: int) -> Cell:
        if summary.mean is None or summary.sd is None:
            return missing(summary.reason)
        text = f"{number(summary.mean, decimals)} ({number(summary.sd, decimals)})"
        return text if summary.n in (own.dice.n, None) else f"{text}, n = {summary.n}"

    cells = [cell(getattr(own, measure), decimals) for measure, (_, decimals) in _MEASURES.items()]
    if own.dice.mean is None:
        return [organ, cells[0], *cells, cells[0]]
    patients = missing(own.dice.reason) if own.dice.n is None else f"{own.dice.n:,}"
    return [organ, patients, *cells, _count(own.implausible, site)]


def _count(count: int | None, site: SiteResult) -> str:
    return f"1 to {(site.min_count or 0) - 1}" if count is None else f"{count:,}"


def segmentation_training(results: Results) -> Section:
    trained = results.segmentation
    assert trained
    losses = dict(enumerate(trained.training_loss, 1))
    x, y = Axis.covering("Round", (0, max(5, len(losses)))), Axis.covering("Loss", (0, *losses.values()))
    plot = Plot("", x, y, FULL_WIDTH / 2, aspect=0.6)
    plot.line(losses, losses.values(), SERIES[0])
    curve = Data("learning_curves", [{"round": index, "training_loss": loss} for index, loss in losses.items()])
    organs = [{"organ": organ, "least_cc": low, "most_cc": high} for organ, (low, high) in trained.plausible_cc.items()]
    rows = [[organ, f"{low:g} to {high:g}"] for organ, (low, high) in trained.plausible_cc.items()]
    header = ["Organ", "Plausible volume, cc"]
    return Section(
        "Training",
        [
            Table("The organs that the network learnt.", header, rows, Data("organs", organs)),
            Figure("learning-curve", "The mean loss on the training patches.", plot.drawing(), data=[curve]),
        ],
    )


def _drawing(results: Results) -> str:
    if results.is_from_first_version:
        return (
            "To draw, the network located the organs in the whole CT, averaged its output over the CT and its mirror "
            "image, and kept each organ's surest connected piece above 0.4."
        )
    return (
        "To draw, the network located the organs in the whole CT, set a turned head upright, and averaged its output "
        "over the CT and its mirror image. It kept each organ's surest connected piece above 0.4, with the nearby "
        "pieces that it was about as sure of."
    )


def segmentation_methods(results: Results) -> Section:
    spec, training = results.settings.segmentation, results.pools["training"]
    assert spec and results.segmentation
    texts = [
        f"A 3D segmentation network of {results.segmentation.parameters:,} weights (MONAI's SegResNet) learnt "
        f"{listed(spec.organs)} from the CT, resampled to {spec.voxel_mm:g} mm, of "
        f"{counted(training.n or 0, 'patient')} at {listed(training.sites)}. In each of "
        f"{counted(spec.rounds, 'round')} of federated averaging, a site trained on a random patch of each patient, "
        "two at a time, with rotation, zoom and mirroring. The optimiser was Muon, with a learning rate of up to "
        f"{spec.learning_rate:g}. The loss was soft Dice plus cross-entropy, over the patient's contoured organs.",
        f"{_drawing(results)} Contours were compared on the voxels of the CT. "
        "The surface distance is the mean over both surfaces, and the 95% Hausdorff distance is the larger of the "
        "two directed percentiles. An organ that was not found has a Dice of zero, and no distance or dose.",
        " ".join(federation_and_privacy(results)),
    ]
    return Section("Methods", [*map(Text, texts)])


def automatic_contours(results: Results) -> Section:
    if not (contours := results.settings.contours):
        return Section("Automatic contours")
    model, organs = contours.model, contours.model.layout.organs
    use = "replaced the sites' own" if contours.use == "replace" else "were used where a patient had none"
    rows: list[list[Cell]] = []
    records = []
    for name, site in results.sites.items():
        counts = site.automatic_contours
        if counts is None:
            rows.append([name, *[missing(site.reason)] * (1 + len(organs))])
            continue
        rows.append([name, f"{site.n:,}", *(_count(counts.get(organ), site) for organ in organs)])
        records += [
            {"site": name, "n": site.n, "organ": organ, "automatic": count}
            | {"reasons": f"Withheld: {_count(count, site)}." if count is None else ""}
            for organ, count in counts.items()
        ]
    blocks: list[Block] = [
        Text(
            f"Automatic contours of {listed(organs)} {use}. A gland that was removed by surgery was not drawn, and a "
            f"patient with an implausible contour was excluded. The network: {model.source}"
        ),
        Table(
            "Analysed patients with an automatic contour.",
            ["Site", "Analysed", *organs],
            rows,
            Data("automatic_contours", records),
            "Only the organs that the study measures are drawn. A small count is given as a range.",
        ),
    ]
    return Section("Automatic contours", blocks)
