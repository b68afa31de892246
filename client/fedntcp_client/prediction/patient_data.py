"""The patients to score: those of a site file, or those of some exports, a table and stated values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort, Exclusion
from fedntcp_client.cohort.predictor_columns import metric_of
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.exports.image_settings import ImageSettings
from fedntcp_client.intake.exports.patient_table import MAX_FRACTIONS
from fedntcp_client.intake.site_file import SiteFile, read_site_file
from fedntcp_client.intake.tables.table import Table, read_table
from fedntcp_client.intake.tables.table_settings import TableSettings
from fedntcp_client.prediction.model_needs import allowed_in_words, depends_on_dose, needs_of
from fedntcp_client.prediction.stated_values import refuse_unused, stated_values
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError, abridged, suggest
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.settings import read_toml, validate_settings
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.study.exclusions import ExclusionReason
from fedntcp_common.study.needs import DataNeeds

ONE_PATIENT = "patient"
"""The ID where there are only stated values."""


@dataclass(frozen=True)
class Given:
    """What `predict` and `compare` are told of the patients."""

    paths: Sequence[Path] = ()
    """A site file, exports, or a table."""
    clinical: Path | Table | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    table_dose: str | None = None
    fractions: int | None = None
    imaging: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `ImageSettings`."""


def imaging_options(
    patients: Path | None, roi_names: Mapping[str, Any], dose_unit: str, proton_rbe: float | None, plan: str = ""
) -> dict[str, Any]:
    """Those that were given, for `Given.imaging`."""
    options = {"patients": patients, "roi_names": roi_names, "proton_rbe": proton_rbe, "plan": plan}
    given = {key: value for key, value in options.items() if value not in (None, "", {})}
    return given if dose_unit == "Gy" else given | {"dose_unit": dose_unit}


@dataclass(frozen=True)
class PatientData:
    given: Given
    site: SiteFile
    clinical: ClinicalTable
    has_site_file: bool
    exported: Sequence[str] = ()
    """Without a site file, the patients are those of the exports, whoever else the table has."""
    notes: Sequence[str] = ()

    @property
    def files(self) -> list[Path]:
        return [*self.given.paths, self.site.clinical, *filter(None, [self.site.imaging.patients])]

    def cohort(self, model: ModelFile, progress: Progress | None, needs: DataNeeds | None = None) -> Cohort:
        needs, stated = needs or needs_of(model), stated_values(model, self.given.values)
        for name in (own.name for own in stated if self.clinical.has(own.name)):
            raise InputError(f"{name} is set, and is also a column of {self.clinical.table.source}. Give it once.")
        needs = replace(needs, predictors=tuple(own for own in needs.predictors if own not in stated))
        if not self.has_site_file:
            self._require(model, needs)
        cohort = build_cohort(self.site, needs, progress, self.clinical)
        filled = {predictor: np.full(len(cohort.patient_ids), float(value)) for predictor, value in stated.items()}
        cohort = replace(cohort, columns=cohort.columns | filled)
        return self._only_exported(cohort) if self.exported else cohort

    def _require(self, model: ModelFile, needs: DataNeeds) -> None:
        table, clinical = self.clinical.table, self.clinical
        if needs.maps and not self.exported:
            raise InputError(f"'{model.title}' is a network, which needs images. Name a folder of exports.")
        absent, tabulated = [], []
        for own in needs.predictors:
            in_dvh = metric_of(own) and not self.exported and any(map(clinical.dvh_columns, _organs(needs, own.name)))
            if clinical.has(own.name) or in_dvh:
                tabulated += [own.name] if depends_on_dose(own) else []
            elif not (self.exported and metric_of(own)):
                absent.append(own)
        if absent:
            near = suggest(absent[0].name, filter(None, table.header)) if len(table.header) > 1 else ""
            raise InputError(
                f"'{model.title}' needs {abridged(allowed_in_words(model, own) for own in absent)}. Give each as in "
                f"--set {absent[0].name}=VALUE, or as a column of the --clinical table."
                + (" Dose metrics can also come from a folder of exports." if any(map(metric_of, absent)) else "")
                + (" The value 'unknown' is imputed." if set(absent) & set(needs.imputed) else "")
                + (" Other headers or codes need a site file." if near else "")
                + (f" In {table.source}: {near}" if near.startswith("Did") else "")
            )
        if tabulated and not self.given.table_dose:
            raise InputError(
                f"{table.source} gives {abridged(tabulated)}. Say what its doses are: --table-dose physical or eqd2."
            )

    def _only_exported(self, cohort: Cohort) -> Cohort:
        from fedntcp_client.intake.images.image_matching import match_ids

        table = self.clinical.table
        matching = match_ids(table.ids, self.exported, ignore_leading_zeros=False)
        unpaired = [patient for patient in table.ids if patient not in matching.pairs]
        exclusions = [own for own in cohort.exclusions if own.patient_id in matching.pairs]
        for patient in matching.images_without_row:
            near = suggest(patient, unpaired) if len(matching.images_without_row) < 100 else ""
            detail = f"{table.source} has no row with this ID. {near if near.startswith('Did') else ''}"
            exclusions.append(Exclusion(patient, ExclusionReason.MISSING_VALUE, detail.strip()))
        return replace(cohort.without(unpaired), exclusions=tuple(exclusions), images_without_row=())


def _organs(needs: DataNeeds, name: str) -> list[str]:
    from fedntcp_common.segmentation.model import organs_of

    (structure,) = replace(needs, predictors=tuple(own for own in needs.predictors if own.name == name)).structures
    return [structure, *organs_of(structure)]


@contextmanager
def patient_data(given: Given, models: Sequence[ModelFile]) -> Iterator[PatientData]:
    """Without a site file, the cache is a temporary folder, so no trace of the patients stays."""
    refuse_unused(given.values, models)
    if given.fractions is not None and given.fractions not in range(1, MAX_FRACTIONS + 1):
        raise InputError(f"fractions must be a whole number from 1 to {MAX_FRACTIONS}, not {given.fractions}.")
    for path in (path for path in given.paths if not path.exists()):
        raise InputError(f"{path}: cannot be read (No such file or directory). Check the path.")
    if any(map(_is_site_file, given.paths)):
        if given != Given(given.paths[:1], values=given.values):
            raise InputError(
                "A site file names its own table and images, and says how to read them. Put the other paths and "
                "options into it, or name a folder of exports in its place."
            )
        site = read_site_file(given.paths[0])
        yield PatientData(given, site, ClinicalTable(site), has_site_file=True)
        return
    with TemporaryDirectory() as state:
        yield _without_site_file(given, models, Path(state))


def _is_site_file(path: Path) -> bool:
    """It need not be named .toml."""
    if path.suffix.lower() == ".toml" or not path.is_file():
        return path.is_file()
    try:
        return "clinical" in read_toml(path)
    except InputError:
        return False


def _without_site_file(given: Given, models: Sequence[ModelFile], state: Path) -> PatientData:
    imaging = validate_settings(dict(given.imaging), ImageSettings, Path("options"))
    ratios = {(model.features or FeatureDefinition()).alpha_beta_gy for model in models}
    alpha_beta_gy = min(ratios) if given.table_dose == "eqd2" else None
    dose = {"dose": given.table_dose, "alpha_beta_gy": alpha_beta_gy} if given.table_dose else {}
    settings = validate_settings(dose, TableSettings, Path("table_dose"))
    site = SiteFile(name="patients", clinical=Path(), state=state, table=settings, imaging=imaging)
    clinical, exported, notes = given.clinical, list[str](), list[str]()
    if given.paths:
        from fedntcp_client.intake.images.extraction import discover_site

        for export in (discover_site(path, ImageSettings(), site.cache) for path in given.paths):
            exported, notes = sorted({*exported, *export.patient_ids}), notes + export.omissions
        if exported:
            site = site.model_copy(update={"images": given.paths[0]})
        elif not clinical and not notes and [path.is_file() for path in given.paths] == [True]:
            clinical = given.paths[0]
        else:
            raise InputError(
                f"{abridged(map(str, given.paths))}: no DICOM-RT, NIfTI or NRRD dose or contours found, and no DVH "
                f"export in a layout that is read. {' '.join(notes) or 'Check the path.'}"
            )
    if isinstance(clinical, Path):
        site, clinical = site.model_copy(update={"clinical": clinical}), read_table(clinical, settings=settings)
    source = abridged(map(str, given.paths)) or "The values"
    table = clinical or table_of(source, ["patient_id"], [[patient] for patient in exported or [ONE_PATIENT]])
    if given.fractions:
        if table.has("fractions"):
            raise InputError(f"{table.source}: has a column fractions, and the option gives them too. Give them once.")
        table = replace(
            table,
            header=[*table.header, "fractions"],
            subheader=[*table.subheader, ""],
            rows=[[*row[: len(table.header)], str(given.fractions)] for row in table.rows],
        )
    return PatientData(given, site, ClinicalTable(site, table), False, exported, notes)


def table_of(source: str, header: list[str], rows: list[list[str]], numbers: frozenset[str] = frozenset()) -> Table:
    """One that is in no file. The first column holds the IDs, and `numbers` are the texts that were numbers."""
    return Table(
        source=source,
        separator=None,
        stored_numbers=numbers,
        header=header,
        subheader=[""] * len(header),
        ids=[row[0] for row in rows],
        rows=rows,
        row_numbers=list(range(1, len(rows) + 1)),
        broken={},
        notes=(),
        value_labels={},
        settings=TableSettings(),
    )
