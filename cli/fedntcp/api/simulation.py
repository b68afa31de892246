"""A whole federation on one machine. It differs from a deployed one only in Flower's `Grid`."""

import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from fedntcp.api.results import StudyResults
from fedntcp.api.site_processes import SharedLink, SiteFolders, other_processes
from fedntcp_client.cohort.cohort import Cohort
from fedntcp_client.gate.approvals import Approvals
from fedntcp_client.gate.gate import Gate
from fedntcp_client.intake.site_file import read_site_file
from fedntcp_client.study.approval import cohort_for
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.progress import Progress
from fedntcp_common.io.settings import validate_settings
from fedntcp_common.io.wire import digest
from fedntcp_common.study.segmentation import SegmentationStudy
from fedntcp_common.study.study_file import Study, read_study
from fedntcp_common.study.toxicity import ToxicityStudy
from fedntcp_server.federation.consortium import StudyError
from fedntcp_server.federation.federation import OnRound
from fedntcp_server.federation.joining import check_sites
from fedntcp_server.federation.link import in_process_link
from fedntcp_server.outputs.results_folder import check_output
from fedntcp_server.run import UNFINISHED, run_study


@dataclass(frozen=True)
class Observer:
    """Hears how a simulation goes."""

    reading: Callable[[str], Progress | None] = lambda site: None
    has_read: Callable[[str, Cohort], None] = lambda site, cohort: None
    """A simulation runs where the data are, so its user may see who was left out."""
    on_round: OnRound | None = None
    on_plan: Callable[[str], None] = lambda plan: None
    """Told what training each network will take, before it starts."""


def simulate(
    study: str | PathLike[str] | Mapping[str, Any],
    sites: str | PathLike[str] | Iterable[str | PathLike[str]],
    out: str | PathLike[str],
    observer: Observer | None = None,
) -> StudyResults:
    """Run a study over several sites on this machine, and write results.json, report.html and models/.

    Args:
        study: A study file, or its keys as a dict. Paths in a dict start from the working folder.
        sites: One site file for each hospital.
        out: The folder for the results. Only the same study may replace those that it holds.
        observer: Hears how the run goes.

    Returns:
        What `load_results(out)` gives.

    Example:
        >>> model = {"kind": "logistic", "predictors": ["dose", "age"]}
        >>> study = {"name": "trial", "outcome": "outcome", "external_sites": ["west"], "models": {"small": model}}
        >>> results = fedntcp.simulate(study, ["north/site.toml", "west/site.toml"], "trial")
        >>> round(results.models["small"].external.pooled.auc, 1)
        0.8
    """
    study_file, out_folder = Path("study" if isinstance(study, Mapping) else study), Path(out)
    settings = _from_dict(study, study_file) if isinstance(study, Mapping) else read_study(study_file)
    site_files = _by_name(map(Path, [sites] if isinstance(sites, str | PathLike) else sites))
    try:
        check_sites(settings, list(site_files))
    except StudyError as error:
        raise InputError(f"{study_file}: {error}") from None
    check_output(out_folder, settings, list(site_files), simulated=True)
    observer = observer or Observer()
    shared = {} if _is_resumable(settings, out_folder) else site_files  # a network keeps every core busy by itself
    folders = {name: (path, _records(name, path, out_folder)) for name, path in shared.items()}
    with other_processes(SiteFolders(paths=folders)) as others:
        link = SharedLink(in_process_link(approved_sites(settings, site_files, out_folder, observer)), others)
        results = run_study(
            settings,
            link,
            list(site_files),
            out_folder,
            study_file=study_file,
            simulated=True,
            on_round=observer.on_round,
            on_plan=observer.on_plan,
        )
    return StudyResults.of(results)


def _from_dict(study: Mapping[str, Any], name: Path) -> Study:
    """As its file would be read, so the two have one fingerprint."""

    def plain(value: Any) -> Any:
        if isinstance(value, PathLike):
            return str(value)
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):  # NumPy's and pandas' own types
            return value.tolist()
        raise InputError(f"{name}: holds a {type(value).__name__}. Use text, numbers, lists and dicts.")

    table = json.loads(json.dumps(dict(study), default=plain))
    if "segmentation" in table:
        return validate_settings(table, SegmentationStudy, name)
    return validate_settings(table, ToxicityStudy, name)


def approved_sites(
    study: Study, site_files: dict[str, Path], out: Path, observer: Observer
) -> dict[str, Callable[[bytes], bytes]]:
    """Each site's gate, with the study approved.

    Nothing really leaves a site, so this ledger is kept apart from its real one. The next run into `out` replaces it,
    unless that resumes the training of a network.
    """
    sites = {}
    for name, path in site_files.items():
        records = _records(name, path, out)
        if not (out / UNFINISHED).exists():
            shutil.rmtree(records, ignore_errors=True)
        try:
            sites[name] = Approvals(path, records, _is_resumable(study, out))
        except OSError as error:
            raise InputError(
                f'{path}: cannot write to {records.parents[1]} ({error.strerror}). Set state = "<a writable folder>".'
            ) from None
    roster = {name: site.keys.mask.public_key().public_bytes_raw() for name, site in sites.items()}
    for name, site in sites.items():
        cohort = cohort_for(site.site, study, observer.reading(name))
        observer.has_read(name, cohort)
        site.approve(study, cohort, roster)
    return {name: Gate(site).handle for name, site in sites.items()}


def _records(name: str, site_file: Path, out: Path) -> Path:
    run = digest(f"{name}\0{out.absolute()}".encode(errors="surrogateescape"))[:12]
    return read_site_file(site_file).state / "simulations" / run


def _is_resumable(study: Study, out: Path) -> bool:
    return bool(study.needs.maps or study.needs.segmentation) or (out / UNFINISHED).exists()


def _by_name(paths: Iterable[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        site = read_site_file(path)
        if site.name in files:
            raise InputError(
                f"{path}: name: '{site.name}' is also the name in {files[site.name]}. Give each site its own."
            )
        files[site.name] = path
    if not files:
        raise InputError("A simulation needs at least one site file.")
    return dict(sorted(files.items()))
