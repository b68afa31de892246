"""Parts of the results as flat rows for CSV."""

from collections.abc import Collection, Iterator, Mapping

from pydantic import BaseModel


def flat(record: BaseModel, fields: Collection[str]) -> dict[str, object]:
    """These fields, with their standard errors and the ends of their intervals, and why any is empty."""
    row: dict[str, object] = {}
    for name, value in record:
        if name in fields or name.removesuffix("_se").removesuffix("_ci") in fields:
            if name.endswith(("_ci", "_interval")) or name == "ci":
                row[f"{name}_lower"], row[f"{name}_upper"] = value or (None, None)
            else:
                row[name] = value
    reasons: Mapping[str, str] = getattr(record, "reasons", {})
    own = {name: reason for name, reason in reasons.items() if name.removesuffix("_ci") in fields}
    return row | {"reasons": getattr(record, "reason", None) or joined_reasons(own)}


def points(curve: BaseModel | None, **renamed: str) -> Iterator[dict[str, object]]:
    """A row for each point of a curve, whose lists are its columns."""
    fields = {renamed.get(name, name): value for name, value in curve or ()}
    columns = {name: values for name, values in fields.items() if isinstance(values, list)}
    return (fields | dict(zip(columns, point, strict=True)) for point in zip(*columns.values(), strict=True))


def joined_reasons(reasons: Mapping[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return " ".join(f"{', '.join(own)}: {reason}" for reason, own in names.items())
