"""A task's result for each patient: from the cache where it is there, and otherwise from the workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache as remembered
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_json

from fedntcp_client.intake.exports.sources import Sources
from fedntcp_client.intake.images.cache import Cache
from fedntcp_client.intake.images.workers import Failure, map_patients
from fedntcp_common.io.progress import Progress

RequestT = TypeVar("RequestT")
ResultT = TypeVar("ResultT")


@remembered
def _results_of(task: Callable[..., object]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(task)["return"])


def map_cached(
    task: Callable[[RequestT, Sources], ResultT],
    request: RequestT,
    patients: Sequence[Sources],
    cache: Cache | None,
    progress: Progress | None,
    *,
    also_keyed_by: Callable[[Sources], object] = lambda sources: None,
    revive: Callable[[ResultT], ResultT | None] = lambda result: result,
) -> Iterator[tuple[str, ResultT | Failure]]:
    """With the patient's ID, and those in the cache first. `revive` gives None for a result that no longer holds."""
    report = progress or (lambda done, total: None)
    report(done := 0, len(patients))
    request_key = Cache.key(task.__name__, request)
    missing, keys = [], []
    for sources in patients:
        key = Cache.key(request_key, sources, also_keyed_by(sources))
        if cache and (entry := cache.get(key)) and (known := revive(_results_of(task).validate_json(entry))):
            yield sources.patient_id, known
            report(done := done + 1, len(patients))
        else:
            missing.append(sources)
            keys.append(key)
    with closing(map_patients(task, request, missing)) as computed:
        for sources, key, result in zip(missing, keys, computed, strict=True):
            if cache and not isinstance(result, Failure):
                cache.put(key, to_json(result))
            yield sources.patient_id, result
            report(done := done + 1, len(patients))
