"""Gathering what the page shows, and writing it."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedntcp_client.cohort.build_cohort import build_cohort
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.intake.clinical_table import ClinicalTable
from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.pages.check_page.comparison import FEWEST_TO_COMPARE, flag_unusual
from fedntcp_client.pages.check_page.flags import Flag, FlagKind
from fedntcp_client.pages.check_page.patients import Patient, add_images, from_images
from fedntcp_client.pages.check_page.pictures import CUT_WIDTH
from fedntcp_client.pages.check_page.quantities import quantities_of
from fedntcp_client.pages.check_page.summary import distribution, roi_names
from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import private_folder, write_atomically
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.words import counted
from fedntcp_common.study.needs import DataNeeds

_NO_NEEDS = DataNeeds(None, (), {}, FeatureDefinition())


def write_check_page(
    site: SiteFile,
    needs: DataNeeds | None,
    path: Path,
    progress: Progress | None = None,
    protect: Callable[[Cohort], Cohort] | None = None,
    *,
    study_name: str = "",
) -> None:
    """With no study's `needs`, it checks the head-and-neck organs that the images have, in EQD2.

    A fault that would stop the study heads the page, since the rest of the page helps to find its cause.
    `protect` sets patients aside because of the site's earlier studies.
    """
    private_folder(site.state)
    clinical = ClinicalTable(site)
    by_id = {name: Patient(name) for name in clinical.table.ids if name}
    cohort, fault, without_id = None, "", []
    try:
        cohort = build_cohort(site, needs or _NO_NEEDS, None, clinical)
        cohort = protect(cohort) if protect else cohort
        for exclusion in cohort.exclusions:
            excluded = Patient(exclusion.patient_id, exclusion.reason.value, exclusion.detail)
            if excluded.id:
                by_id[excluded.id] = excluded
            else:
                without_id.append(excluded)
        for wild in cohort.wild:
            if not by_id[wild.patient_id].reason:
                by_id[wild.patient_id].flags.append(Flag(FlagKind.WILD_VALUE, wild.detail))
    except InputError as error:
        fault = str(error)

    if site.images and (not needs or from_images(needs, clinical)):
        try:
            add_images(by_id, site, site.images, clinical, needs, progress, decides=not needs or bool(fault))
        except InputError as error:
            fault = fault or str(error)

    patients = sorted([*without_id, *by_id.values()], key=lambda patient: patient.id)
    flag_unusual([patient.seen for patient in patients if patient.seen])
    for patient in patients:
        patient.flags += patient.seen.flags if patient.seen else []
    patients.sort(key=lambda patient: ("Check", "Out", "In").index(patient.status))
    heading = {"site": site, "study_name": study_name, "fault": fault, "notes": (cohort or clinical).notes}
    write_atomically(path, _render(patients, cohort, needs, heading), private=True)


def _render(patients: list[Patient], cohort: Cohort | None, needs: DataNeeds | None, heading: dict[str, object]) -> str:
    quantities = quantities_of(patients, cohort, needs)
    pictured = [patient.seen for patient in patients if patient.seen and patient.seen.organs]
    kinds = Counter(kind for patient in patients for kind in {flag.kind for flag in patient.flags})
    script = (files(__package__) / "page.js").read_text(encoding="utf-8")
    environment = Environment(
        loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals.update(
        counted=counted, cut=CUT_WIDTH, alpha_beta_gy=(needs or _NO_NEEDS).features.alpha_beta_gy
    )
    return environment.get_template("page.html").render(
        **heading,
        has_study=needs is not None,
        written=datetime.now().astimezone(),
        patients=patients,
        statuses=Counter(patient.status for patient in patients),
        reasons=Counter(patient.reason for patient in patients if patient.reason).most_common(),
        flag_kinds=[(kind, kinds[kind]) for kind in FlagKind if kinds[kind]],
        columns=[quantity for quantity in quantities if quantity.in_table],
        study_values=[quantity for quantity in quantities if quantity.of_study],
        distributions=[distribution(quantity, patients) for quantity in quantities],
        roi_names=roi_names(patients),
        pictured=len(pictured),
        only_dvhs=sum(not seen.organs[0].picture for seen in pictured),
        too_few_to_compare=len(pictured) < 2 * FEWEST_TO_COMPARE,
        without_ct=sum(not seen.has_ct for seen in pictured),
        has_automatic=any(view.automatic for seen in pictured for view in seen.organs),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
