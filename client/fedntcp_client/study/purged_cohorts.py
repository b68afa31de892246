"""The cohorts of purged studies. They hold a keyed hash for each patient's ID, which is enough to compare cohorts."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedntcp_client.intake.tables.table import normalised_id
from fedntcp_client.study.earlier_cohorts import CohortRecord
from fedntcp_common.io.errors import InputError
from fedntcp_common.io.wire import MalformedError, decode
from fedntcp_common.protocol.masking import derive_key

SUFFIX = ".purged"


def without_ids(record: CohortRecord, secret: bytes) -> CohortRecord:
    return _renamed(record, lambda patient: _hashed(patient, secret))


def purged_cohorts(records: Path, patient_ids: Sequence[str], secret: bytes) -> list[CohortRecord]:
    """Latest first. These patients have their IDs in them again."""
    paths = sorted(records.glob(f"cohorts/*{SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns)
    known = {_hashed(patient, secret): patient for patient in map(normalised_id, patient_ids if paths else ())}
    return [_renamed(read_cohort(path), lambda hashed: known.get(hashed, hashed)) for path in paths]


def read_cohort(path: Path) -> CohortRecord:
    try:
        return decode(path.read_bytes(), CohortRecord)
    except MalformedError:
        raise InputError(
            f"{path}: damaged. Restore it from a backup. If you delete it, a new study could differ from "
            "that earlier one by a single patient."
        ) from None


def _hashed(patient: str, secret: bytes) -> str:
    return derive_key(secret, "purged", patient).hex()[:32]


def _renamed(record: CohortRecord, rename: Callable[[str], str]) -> CohortRecord:
    names = {field: tuple(map(rename, getattr(record, field))) for field in ("patient_ids", "set_aside")}
    return record.model_copy(update=names)
