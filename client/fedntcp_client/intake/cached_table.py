"""A rerun of `fedntcp extract` on files that have not changed is answered here, without loading NumPy or pydantic."""

import json
import os
from array import array
from pathlib import Path

from fedntcp_client.intake.feature_table import FeatureTable, TableRequest
from fedntcp_client.intake.images.cache import Cache, database_in, open_cache
from fedntcp_client.intake.images.walk import stamp, walk
from fedntcp_common.io.progress import Progress


def feature_table(
    request: TableRequest, cache: Path | None, progress: Progress | None = None, out: Path | None = None
) -> FeatureTable:
    """`out` is where the table will be written, which may be among the images."""
    state = _state_of_files(request, cache, out) if cache and not request.contours else None
    if state:
        with open_cache(cache) as opened:
            if opened and (entry := opened.get(Cache.key(request))) and entry.startswith(state):
                return _decode(entry.removeprefix(state))

    from fedntcp_client.intake.tabulation import tabulate

    table = tabulate(request, cache, progress)
    if state and not table.worth_retrying:
        with open_cache(cache) as opened:
            assert opened
            opened.put(Cache.key(request), state + _encode(table))
    return table


def _state_of_files(request: TableRequest, cache: Path, out: Path | None) -> bytes | None:
    """None if some file's state cannot be told."""
    own = {os.path.abspath(path) for path in (out, database_in(cache)) if path}  # noqa: PTH100 (as `walk` spells them)
    stamps = [stamp(path) for path in walk(request.paths) if path not in own]
    stamps += [stamp(os.fspath(request.patients))] if request.patients else []
    return Cache.key(stamps) if all(stamps) else None


def _encode(table: FeatureTable) -> bytes:
    texts = [table.patient_ids, table.columns, table.remarks, table.omissions]
    return json.dumps(texts).encode() + b"\n" + table.values.tobytes()


def _decode(entry: bytes) -> FeatureTable:
    texts, _, values = entry.partition(b"\n")
    patient_ids, columns, remarks, omissions = json.loads(texts)
    return FeatureTable(patient_ids, columns, remarks, omissions, array("d", values))
