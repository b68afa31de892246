"""Typed messages as bytes: JSON for the structure and safetensors for the arrays. Nothing in them can run."""

import hashlib
import json
import math
import operator
from typing import Annotated, Any, TypeVar

import numpy as np
import pydantic_core
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

MAX_MESSAGE_BYTES = 2**30
MAX_STRUCTURE_BYTES = 2**26
_MOST_PACKED = 2**12
_MOST_AXES = 8
DESCRIPTION = {"description": True}
"""The context for reading a model that will only be described, as from results.json. Its arrays come out empty."""


class MalformedError(ValueError):
    """Bytes that are not the message that was expected."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class _Packing:
    """A round can hold 100,000 small arrays, so those of one type share a tensor."""

    def __init__(self) -> None:
        self._pieces: dict[np.dtype[Any], list[NDArray[Any]]] = {}
        self._lengths: dict[np.dtype[Any], int] = {}

    def add(self, array: NDArray[Any]) -> dict[str, Any]:
        start = self._lengths.get(array.dtype, 0)
        self._lengths[array.dtype] = start + array.size
        self._pieces.setdefault(array.dtype, []).append(array)
        return {"array": array.dtype.str, "start": start, "shape": array.shape}

    def tensors(self) -> dict[str, NDArray[Any]]:
        return {dtype.str: np.concatenate(pieces, axis=None) for dtype, pieces in self._pieces.items()}


def _set_aside(array: NDArray[Any], info: SerializationInfo) -> dict[str, Any]:
    assert info.context is not None, "arrays are dumped with a context that collects them"
    packing: _Packing | None = info.context.get("packing")
    if packing and array.size <= _MOST_PACKED:
        return packing.add(array)
    arrays = info.context["arrays"]
    key = str(len(arrays))
    arrays[key] = np.asarray(array, order="C")
    return {"array": key}


def is_description(info: ValidationInfo) -> bool:
    return info.context is DESCRIPTION


def _look_up(value: Any, info: ValidationInfo) -> NDArray[Any]:
    if isinstance(value, np.ndarray):
        return value
    if is_description(info):
        return np.zeros(0)
    return _array_at(value, (info.context or {}).get("arrays", {}))


def _array_at(value: Any, arrays: dict[str, NDArray[Any]]) -> NDArray[Any]:
    try:
        array = arrays[value["array"]]
        if "start" not in value:
            return array
        start, shape = value["start"], value["shape"]
        return array[start : start + math.prod(map(operator.index, shape[:_MOST_AXES]))].reshape(shape)
    except (KeyError, TypeError, IndexError):
        raise ValueError("refers to an array that is not there") from None


Array = Annotated[NDArray[Any], PlainValidator(_look_up), PlainSerializer(_set_aside)]


def _set_all_aside(tensors: dict[str, NDArray[Any]], info: SerializationInfo) -> dict[str, str]:
    assert info.context is not None, "arrays are dumped with a context that collects them"
    arrays = info.context["arrays"]
    prefix = f"network{len(arrays) or ''}." if tensors else ""
    arrays |= {prefix + name: np.asarray(tensors[name], order="C") for name in sorted(tensors)}
    return {"arrays": prefix}


def _look_all_up(value: Any, info: ValidationInfo) -> dict[str, NDArray[Any]]:
    if is_description(info):
        return {}
    match value:
        case {"arrays": ""}:
            return {}
        case {"arrays": str(prefix)}:
            arrays = (info.context or {}).get("arrays", {})
            if found := {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}:
                return found
        case dict() if all(isinstance(array, np.ndarray) for array in value.values()):
            return value
    raise ValueError("refers to arrays that are not there. Copy the model's whole folder")


Tensors = Annotated[dict[str, NDArray[Any]], PlainValidator(_look_all_up), PlainSerializer(_set_all_aside)]
"""Arrays that keep their names in the safetensors file, behind a prefix."""

M = TypeVar("M", bound=BaseModel)


def encode(message: BaseModel, limit_bytes: float = math.inf) -> bytes:
    """The same message always gives the same bytes. The limit is for its structure, without the arrays."""
    arrays: dict[str, NDArray[Any]] = {}
    packing = _Packing()
    structure = message.model_dump_json(context={"arrays": arrays, "packing": packing})
    if len(structure) > limit_bytes:
        raise MalformedError("larger than the limit for a message")
    return safetensors.numpy.save(arrays | packing.tensors() | {"json": np.frombuffer(structure.encode(), np.uint8)})


def decode(payload: bytes, schema: type[M]) -> M:
    if len(payload) > MAX_MESSAGE_BYTES:
        raise MalformedError("larger than the limit for a message")
    try:
        arrays = safetensors.numpy.load(payload)
        structure = arrays.pop("json")
        if structure.nbytes > MAX_STRUCTURE_BYTES:
            raise MalformedError("larger than the limit for a message")
        return schema.model_validate(pydantic_core.from_json(structure.tobytes()), context={"arrays": arrays})
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise MalformedError(f"not a valid {schema.__name__}") from error


def decode_untyped(payload: bytes) -> Any:
    """As dictionaries, lists and arrays. For showing a site's own records, whose types another version may have had."""
    arrays = safetensors.numpy.load(payload)

    def with_arrays(value: dict[str, Any]) -> Any:
        return _array_at(value, arrays) if isinstance(value.get("array"), str) else value

    return json.loads(arrays["json"].tobytes(), object_hook=with_arrays)


def digest(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()


def content_digest(message: BaseModel) -> str:
    """Equal for equal messages. It is several times quicker than the digest of a small message's bytes."""
    arrays: dict[str, NDArray[Any]] = {}
    structure = message.model_dump_json(context={"arrays": arrays})
    return digest(structure.encode() + (safetensors.numpy.save(arrays) if arrays else b""))
