"""The results folder: results.json, the saved models and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from fedntcp_common.io.errors import InputError
from fedntcp_common.io.files import write_atomically
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.models.model_file import ModelFile, write_model
from fedntcp_common.protocol.requests.site_groups import groups_of
from fedntcp_common.segmentation.model import Segmenter
from fedntcp_common.study.site_groups import asked_as
from fedntcp_common.study.study_file import Study
from fedntcp_server.results import Results

RESULTS_FILE = "results.json"
MAX_RESULTS_BYTES = 2**28
_OTHER_OUTPUTS = ("report.html", "models", "tables", "figures")


def read_results(path: Path) -> Results:
    """`path` is a results.json, or the folder that holds one."""
    path = path / RESULTS_FILE if path.is_dir() else path
    if path.stat().st_size > MAX_RESULTS_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RESULTS_BYTES // 2**20} MiB. Is it the right file?")
    try:
        results = Results.model_validate_json(path.read_bytes())
        _ = results.settings, [model.saved for model in results.models.values()]  # a fault must show here
        return results
    except ValidationError:
        raise InputError(f"{path}: not results of fedntcp, or from a later version. Check the path.") from None


def check_output(out: Path, study: Study, sites: Sequence[str], simulated: bool) -> None:
    """Only the same study, among the same sites and run the same way, may replace what a folder holds."""
    remedy = "Choose another --out folder, or move this one away."
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file, not a folder. {remedy}")
    if (out / RESULTS_FILE).exists():
        try:
            earlier = read_results(out)
        except InputError:
            raise InputError(f"{out}: already holds a {RESULTS_FILE} that is not this study's. {remedy}") from None
        if earlier.fingerprint != study.fingerprint:
            other = (
                "an earlier version of this study" if earlier.name == study.name else f"another study, '{earlier.name}'"
            )
            raise InputError(f"{out}: already holds the results of {other}. {remedy}")
        if earlier.simulated != simulated or set(earlier.sites) != {asked_as(site, groups_of(study)) for site in sites}:
            other = "a simulation" if earlier.simulated else "a run"
            among = listed_briefly(list(earlier.sites))
            raise InputError(f"{out}: already holds the results of {other} among {among}. {remedy}")
    elif taken := [name for name in _OTHER_OUTPUTS if (out / name).exists()]:
        raise InputError(f"{out}: already holds '{taken[0]}', which is not from this study. {remedy}")


def write_output(out: Path, study: Study, results: Results, models: Mapping[str, ModelFile | Segmenter]) -> None:
    check_output(out, study, list(results.sites), results.simulated)  # again: a run can take days
    write_atomically(out / RESULTS_FILE, results.model_dump_json(indent=1))
    for name, model in models.items():
        write_model(model, out / "models" / name)
    # Last, so that no fault in them can cost the results.
    from fedntcp_server.outputs.model_card import CARD_FILE, model_card
    from fedntcp_server.report import write_report

    for name, model in models.items():
        if isinstance(model, ModelFile) and model.inputs().maps:
            write_atomically(out / "models" / name / CARD_FILE, model_card(name, model, results))
    write_report(results, out)
