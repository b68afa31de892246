"""Validated TOML files, with errors that name the file, the key and the remedy."""

import reprlib
import tomllib
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from fedntcp_common.io.errors import InputError, shortened, suggest

MAX_SETTINGS_BYTES = 2**20


class Settings(BaseModel):
    """A table of a file that people write."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = cls.model_fields
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key '{shortened(str(key))}'. {suggest(str(key), known)}")
        return table


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["file"].parent if info.context else Path()
    if "\0" in str(path):
        raise ValueError("a path cannot hold a null character. On Windows, put paths in single quotes")
    with suppress(RuntimeError):  # no such user: the name merely starts with ~
        path = path.expanduser()
    return folder / path


def _usable_as_a_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name).strip()
    if not (0 < len(name) <= 64 and name[0].isalnum() and all(c.isalnum() or c in "_-. " for c in name)):
        raise ValueError(
            f"'{shortened(name)}' cannot be a name. Use up to 64 letters, digits, spaces, '_', '-' and '.', "
            "starting with a letter or digit"
        )
    return name


AnyCase = BeforeValidator(lambda word: word.strip().casefold() if isinstance(word, str) else word)
RelativePath = Annotated[Path, AfterValidator(_beside_the_file)]
Name = Annotated[str, AfterValidator(_usable_as_a_name)]
"""Names a site, study or model, and so must also be safe as a file name."""

T = TypeVar("T")
Candidates = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1, max_length=20),
]
"""One value, or several to choose from by cross-validation inside each training set."""

S = TypeVar("S", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise InputError(f"{path}: larger than the limit of 1 MiB for a settings file. Is it the right file?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply. Is it the right file?") from None
    except ValueError as error:
        raise InputError(
            f"{path}: not valid TOML: {shortened(str(error), 160)}. Text needs straight quotes, Windows paths "
            "single ones ('C:\\data'), and spaces must not be no-break spaces."
        ) from None


def validate_settings(table: dict[str, Any], schema: type[S], path: Path, **context: Any) -> S:
    try:
        return schema.model_validate(table, context={"file": path.absolute(), **context})
    except ValidationError as error:
        # Where text or a table may stand, a table's fault is not that it is no text.
        fault = min(error.errors(), key=lambda own: own["loc"][-1:] == ("str",) and isinstance(own["input"], dict))
        raise InputError(f"{path}: {_explain(fault, table, schema.model_fields)}") from None


def _explain(error: ErrorDetails, table: Any, top_level: Iterable[str]) -> str:
    keys = []
    for step in error["loc"]:  # pydantic adds the labels of union members, which the user never wrote
        if isinstance(table, dict) and step in table:
            keys.append(shortened(str(step)))
            table = table[step]
        elif isinstance(table, list) and isinstance(step, int) and step < len(table):
            table = table[step]
    context, given = error.get("ctx", {}), "a number of that size"
    with suppress(ValueError):  # Python will not print thousands of digits
        given = reprlib.repr(error["input"])
    match error["type"]:
        case "missing":
            problem = f"the key '{error['loc'][-1]}' is missing. Add it"
        case "union_tag_not_found":
            problem = f"the key {context['discriminator']} is missing. Add it"
        case "union_tag_invalid":
            known = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            problem = f"unknown kind '{shortened(context['tag'])}'. {suggest(context['tag'], known)}"
        case "value_error":
            problem = str(context["error"])
            if keys and any(problem.startswith(f"unknown key '{key}'") for key in top_level):
                problem = (
                    f"{problem.partition('. ')[0]}. It is a key of the whole file: move it above the first [table]"
                )
        case "tuple_type" | "list_type":
            problem = f"must be a list in square brackets, not {given}"
        case "too_long":
            count = len(error["input"])
            problem = f"has {count:,} entries, and the limit is {context['max_length']:,}. Remove some"
        case "too_short":
            problem = f"has {len(error['input'])} entries, and needs {context['min_length']}. Add some"
        case _:
            problem = f"{error['msg'].replace('Input should', 'must')}, not {given}"
    message = (f"{'.'.join(keys)}: " if keys else "") + problem + ("" if problem.endswith((".", "?")) else ".")
    return shortened(message, 500)
