"""The parts of a site file that say how to read its clinical table."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.errors import shortened, suggest
from fedntcp_common.io.settings import Settings
from fedntcp_common.variables.declarations import Code, DoseConvention, normalised_code

ALL_DOSES = re.compile(r"(.+)\.V\*(cc|)")
"""The entry for all the V columns of a DVH."""
_GAP = re.compile(r"(?!(?<=geud)-\d)(?<![\d\s_-])[\s_-]++(?=.)|(?<=\d)[\s_-]++(?=\D)")


def normalised_name(name: str) -> str:
    """`Patient ID` equals `patient_id`, but `grade_1_2` is not `grade_12`, `HPV-` not `HPV`, `gEUD-8` not `gEUD8`."""
    return _GAP.sub("", unicodedata.normalize("NFKC", name).casefold().strip()).replace(" ", "_")


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding '{name}'. Examples are cp1250, cp1251, gbk and shift_jis") from None
    return name


class DateSettings(Settings):
    """The keys that bear on a column of dates."""

    missing: tuple[Code, ...] = ()
    """What the site writes for 'not known', besides the usual spellings."""
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], BeforeValidator(lambda name: str(name).lower())] | None = None
    earliest_year: int | None = Field(default=None, ge=1880, le=2100)
    """A two-digit year is one of the hundred from this."""
    serial_dates: Annotated[Literal["1900", "1904"], BeforeValidator(str)] | None = None
    """The date system of a spreadsheet's day counts."""
    partial_dates: Literal["invalid", "middle"] | None = None

    @staticmethod
    def combined(*layers: "DateSettings") -> "DateSettings":
        """A later layer overrides an earlier one, and adds to its `missing`."""
        keys = {key: value for own in layers for key in DateSettings.model_fields if (value := getattr(own, key))}
        return DateSettings(**keys | {"missing": tuple(code for own in layers for code in own.missing)})


class _Cells(DateSettings):
    """Keys that hold for one column, or for the whole table."""

    decimal: Literal[".", ","] | None = None
    dose: Annotated[DoseConvention, BeforeValidator(lambda name: str(name).lower())] | None = None
    alpha_beta_gy: float | None = Field(default=None, gt=0)

    @model_validator(mode="after")
    def _check_dose(self) -> Self:
        if (self.dose == "eqd2") != (self.alpha_beta_gy is not None):
            raise ValueError('dose = "eqd2" and alpha_beta_gy go together. Give both, or dose = "physical" alone')
        return self


class TableSettings(_Cells):
    """The `[table]` table of a site file."""

    sheet: Code | None = None
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    ignore_leading_zeros: bool = False
    """Lets patient 123 of the table be 00123 of the images."""


class ColumnSettings(_Cells):
    """An entry of `[columns]`, under the study's name for the variable. Text alone gives the header."""

    header: str | None = Field(default=None, min_length=1)
    unit: str | None = None
    codes: dict[str, Code] | None = Field(default=None, min_length=1)
    """Every code that the column uses, with the study's level or number for it."""
    event: Code | None = None
    """In a REDCap export with a row for each event, the one to read."""
    instance: Literal["first", "last", "highest", "lowest"] | None = None
    """Which of a patient's entries counts, where a REDCap form or event repeats."""
    start: str | None = Field(default=None, alias="from", min_length=1)
    ends: Annotated[tuple[str, ...], BeforeValidator(lambda to: [to] if isinstance(to, str) else to)] = Field(
        default=(), alias="to"
    )
    """The variable is the time from one date to the earliest of these. Each is a header, or another entry."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        """`from` cannot be a field's name, so the keys are the aliases."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key '{shortened(str(key))}'. {suggest(str(key), known)}")
        return table

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        if bool(self.start) != bool(self.ends):
            raise ValueError("from and to go together. Give both, each with a column of dates")
        if self.start and (others := self.model_fields_set - {"start", "ends", *DateSettings.model_fields}):
            raise ValueError(
                f"{min(others)} does not go with from and to. The unit is the study's, and a column of dates "
                "takes its header, event or instance from an entry of its own"
            )
        return self

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        meanings = dict.fromkeys(map(normalised_code, self.missing), "")
        for code, meaning in (self.codes or {}).items():
            if meanings.setdefault(normalised_code(code), meaning) != meaning:
                raise ValueError(f"the code '{code}' has two meanings (letter case does not count). Remove one")
        return self


def spell_out_columns(columns: Any) -> Any:
    """Expand `age = "Alter"`, and rejoin `Parotid_L.Dmean`, which TOML splits at the dot unless it is quoted."""
    if not isinstance(columns, dict):
        return columns
    entries: dict[str, tuple[str, Any]] = {}
    pending = list(columns.items())
    for name, entry in pending:
        if isinstance(entry, dict) and entry and all(_continues_name(name, *item) for item in entry.items()):
            pending += [(f"{name}.{rest}", inner) for rest, inner in entry.items()]
        elif normalised_name(name) in entries:
            raise ValueError(f"'{name}' is given twice. Remove one")
        else:
            entries[normalised_name(name)] = name, {"header": entry} if isinstance(entry, str) else entry
    return dict(entries.values())


def link_dates(columns: dict[str, ColumnSettings]) -> dict[str, ColumnSettings]:
    """Gives a time between dates the header of its first date, by which the table is found to have it."""
    entries = {normalised_name(name): entry for name, entry in columns.items()}

    def header(name: str) -> str:
        return entries.get(normalised_name(name), ColumnSettings()).header or name

    linked = dict(columns)
    for name, entry in columns.items():
        if not entry.start:
            continue
        if normalised_name(name) in map(normalised_name, ("patient_id", "fractions")):
            raise ValueError(f"'{name}' is not a time. Remove its from and to")
        dates = [normalised_name(own) for own in (entry.start, *entry.ends)]
        if len(set(dates)) < len(dates):
            raise ValueError(f"'{name}' names one column twice in from and to. Correct one")
        if any(entries[own].start for own in dates if own in entries):
            raise ValueError(f"from and to of '{name}' must name dates, not a time between dates. Correct them")
        linked[name] = entry.model_copy(update={"header": header(entry.start)})
    return linked


def _continues_name(name: str, key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return not key.startswith("code")
    if key in ColumnSettings.model_fields:
        return False
    return parse_feature(name) is None and parse_feature(f"{name}.{key}") is not None
