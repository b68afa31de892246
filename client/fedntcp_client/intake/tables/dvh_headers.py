"""The headers of a DVH in a table: one V column for each dose."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from fedntcp_client.intake.tables.table_settings import ALL_DOSES, ColumnSettings, normalised_name
from fedntcp_common.dosimetry.roi_names import standard_name

_FEWEST_COLUMNS = 3
_HIGHEST_GY = 300
_DOSE = r"(\d{1,5}(?:[.,]\d{1,4})?)"


def expand_doses(name: str, entry: ColumnSettings, header: Iterable[str]) -> dict[str, ColumnSettings]:
    """An entry for each column that the likes of `"Rectum.V*" = "rectum_V*"` stand for. Raises ValueError."""
    match = ALL_DOSES.fullmatch(name)
    assert match
    before, _, after = (pattern := entry.header or name).partition("*")
    entries = {}
    for column in header:
        for number in re.finditer(_DOSE, column):
            if normalised_name(f"{before}{number[1]}{after}") != normalised_name(column):
                continue
            dose_gy = float(number[1].replace(",", ".")) / (100 if "cgy" in after.casefold() else 1)
            if dose_gy > _HIGHEST_GY:
                raise ValueError(f"'{column}' would be a dose of {dose_gy:g} Gy. Put cGy after each header's dose")
            if (own := f"{match[1]}.V{dose_gy:g}{match[2]}") in entries:
                raise ValueError(f"two columns hold the volume at {dose_gy:g} Gy. Remove one")
            entries[own] = entry.model_copy(update={"header": column})
    if not entries:
        raise ValueError(f"no header is like '{pattern}', with a dose in place of the *")
    return entries


def dvh_columns(structure: str, names: Iterable[str]) -> Mapping[float, str]:
    """By rising dose, the structure's V columns: those in percent or, if there are more of them, those in cc."""
    pattern = re.compile(rf"{re.escape(normalised_name(structure))}\.v{_DOSE}(?:gy|(cc))?")
    in_percent, in_cc = {}, {}
    for name in names:
        if (match := pattern.fullmatch(normalised_name(name))) and match[2]:
            in_cc[float(match[1].replace(",", "."))] = f"{name[:-2]}cc"
        elif match:
            in_percent[float(match[1].replace(",", "."))] = name
    found = max(in_percent, in_cc, key=len)
    return dict(sorted(found.items())) if len(found) >= _FEWEST_COLUMNS and max(found) <= _HIGHEST_GY else {}


def advise_on_dvh(structure: str, header: Iterable[str]) -> str:
    """With the table's own headers, where some look like a DVH of this organ."""
    stems = Counter(match[1] for column in header if (match := re.fullmatch(rf"(.+?[\s_.]?[Vv]){_DOSE}", column)))
    fitting = [
        stem for stem, count in stems.items() if count >= _FEWEST_COLUMNS and standard_name(stem[:-1]) == structure
    ]
    return (
        f'If the table has its DVH, add "{structure}.V*" = "{fitting[0] if fitting else "its_header_V"}*" under '
        "[columns] in the site file, with * in place of the dose."
    )
