"""Automatic contours: how well a new segmentation network draws them, and how many a study used."""

from collections.abc import Iterator

from fedntcp_common.io.lists import listed
from fedntcp_common.io.words import counted
from fedntcp_server.report.blocks import Block, Cautions, Cell, Figure, Row, Table, Text, grouped_rows
from fedntcp_server.report.charts import Axis, Grid, Plot, Series
from fedntcp_server.report.labels import structure_label
from fedntcp_server.report.sections.methods import federation_and_privacy
from fedntcp_server.report.views import Overview
from fedntcp_server.report.wording import capitalised, count_cell, missing, number
from fedntcp_server.results import OrganAccuracy, Results, SiteResult, Summary

_MEASURES = {
    "dice": ("Dice", 2),
    "surface_distance_mm": ("Surface distance, mm", 1),
    "hausdorff95_mm": ("95% Hausdorff, mm", 1),
    "mean_dose_error_gy": ("Mean-dose error, Gy", 1),
    "absolute_dose_error_gy": ("Absolute error, Gy", 1),
}
_ROLES = {"external": "external validation", "training": "apparent: the network was trained on these patients"}


def _by_site(results: Results) -> list[tuple[str, dict[str, OrganAccuracy]]]:
    sites = results.segmentation.sites if results.segmentation else {}
    return sorted(sites.items(), key=lambda item: results.sites[item[0]].role)


def accuracy_records(overview: Overview) -> Iterator[dict[str, object]]:
    for name, organs in _by_site(overview.results):
        for organ, own in organs.items():
            for measure in _MEASURES:
                summary = getattr(own, measure)
                key = {"site": name, "role": overview.results.sites[name].role, "organ": organ, "measure": measure}
                values = {"n": summary.n, "mean": summary.mean, "sd": summary.sd, "implausible": own.implausible}
                yield {**key, **values, "reasons": summary.reason}


def accuracy(overview: Overview) -> Iterator[Block]:
    results = overview.results
    rows = grouped_rows(
        (
            f"{name} ({_ROLES[results.sites[name].role]})",
            [_accuracy_row(_organ(organ), own, results.sites[name]) for organ, own in organs.items()],
        )
        for name, organs in _by_site(results)
    )
    yield Cautions([caution.text for caution in results.cautions])
    yield Table(
        "Automatic contours beside each site's own, as mean (standard deviation) over patients.",
        ["Organ", "Patients", *(title for title, _ in _MEASURES.values()), "Implausible"],
        rows,
        "contour_accuracy",
        "The error is the mean physical dose of the automatic contour minus that of the clinical contour. Implausible "
        "contours count as they were drawn; a study that uses the network leaves those patients out.",
    )


def _organ(name: str) -> str:
    return capitalised(structure_label(name))


def _accuracy_row(organ: str, own: OrganAccuracy, site: SiteResult) -> list[Cell]:
    def cell(summary: Summary, decimals: int) -> Cell:
        if summary.mean is None or summary.sd is None:
            return missing(summary.reason)
        text = f"{number(summary.mean, decimals)} ({number(summary.sd, decimals)})"
        return text if summary.n in (own.dice.n, None) else f"{text}, n = {summary.n}"

    cells = [cell(getattr(own, measure), decimals) for measure, (_, decimals) in _MEASURES.items()]
    if own.dice.mean is None:
        return [organ, cells[0], *cells, cells[0]]
    return [organ, count_cell(own.dice.n, own.dice.reason), *cells, _count(own.implausible, site)]


def _count(count: int | None, site: SiteResult) -> str:
    return f"1 to {(site.min_count or 0) - 1}" if count is None else f"{count:,}"


def losses(overview: Overview) -> list[dict[str, object]]:
    found = overview.results.segmentation.training_loss if overview.results.segmentation else []
    return [{"round": index, "training_loss": loss} for index, loss in enumerate(found, 1)]


def organ_records(overview: Overview) -> Iterator[dict[str, object]]:
    if trained := overview.results.segmentation:
        yield from (
            {"organ": name, "least_cc": low, "most_cc": high} for name, (low, high) in trained.plausible_cc.items()
        )


def training(overview: Overview) -> Iterator[Block]:
    trained = overview.results.segmentation
    assert trained
    rows = [[_organ(organ), f"{low:g} to {high:g}"] for organ, (low, high) in trained.plausible_cc.items()]
    yield Table("The organs that the network learnt.", ["Organ", "Plausible volume, cc"], rows, "organs")
    series = Series(range(1, len(trained.training_loss) + 1), trained.training_loss)
    grid = Grid([Plot("", Axis("Round", 0), Axis("Loss", 0), [series])], aspect=0.6, most_columns=2)
    yield Figure("learning-curve", "The mean loss on the training patches.", grid, csv=["learning_curves"])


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


def methods(overview: Overview) -> Iterator[Block]:
    results = overview.results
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
        " ".join(federation_and_privacy(overview)),
    ]
    return map(Text, texts)


def use_records(overview: Overview) -> Iterator[dict[str, object]]:
    for name, site in overview.results.sites.items():
        for organ, count in (site.automatic_contours or {}).items():
            reason = f"Withheld: {_count(count, site)}." if count is None else ""
            yield {"site": name, "n": site.n, "organ": organ, "automatic": count, "reasons": reason}


def use(overview: Overview) -> Iterator[Block]:
    if not (contours := overview.results.settings.contours):
        return
    organs = contours.model.layout.organs
    how = "replaced the sites' own" if contours.use == "replace" else "were used where a patient had none"
    rows: list[Row] = [
        [name, *[missing(site.reason)] * (1 + len(organs))]
        if site.automatic_contours is None
        else [name, f"{site.n:,}", *(_count(site.automatic_contours.get(organ), site) for organ in organs)]
        for name, site in overview.results.sites.items()
    ]
    yield Text(
        f"Automatic contours of {listed(organs)} {how}. A gland that was removed by surgery was not drawn, and a "
        f"patient with an implausible contour was excluded. The network: {contours.model.source}"
    )
    yield Table(
        "Analysed patients with an automatic contour.",
        ["Site", "Analysed", *map(_organ, organs)],
        rows,
        "automatic_contours",
        "Only the organs that the study measures are drawn. A small count is given as a range.",
    )
