"""The parts of a site file that say how to read its clinical table."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.settings import Settings
from fedntcp_common.variables.declarations import Code, DoseConvention, normalised_code

_GAP = re.compile(r"(?<![\d\s_-])[\s_-]++(?=.)|(?<=\d)[\s_-]++(?=\D)")


def normalised_name(name: str) -> str:
    """`Patient ID` equals `patient_id`, but `grade_1_2` is not `grade_12`, nor `HPV-` `HPV`."""
    return _GAP.sub("", unicodedata.normalize("NFKC", name).casefold().strip()).replace(" ", "_")


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"unknown encoding '{name}'. Examples are cp1250, cp1251, gbk and shift_jis") from None
    return name


class _Cells(Settings):
    """Keys that hold for one column, or for the whole table."""

    missing: tuple[Code, ...] = ()
    """What the site writes for 'not known', besides the usual spellings."""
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


def _continues_name(name: str, key: str, value: Any) -> bool:
    if isinstance(value, dict):
        return not key.startswith("code")
    return parse_feature(name) is None and parse_feature(f"{name}.{key}") is not None
