"""Whether a labelled column of an SPSS or Stata file means its codes or its labels."""

import re
from collections.abc import Collection, Mapping

from fedntcp_client.intake.tables.codes import is_long_code, is_not_known, yes_or_no
from fedntcp_client.intake.tables.numbers import readings
from fedntcp_common.variables.declarations import normalised_code

_NUMBERED = re.compile(r"(?:.*\b(?:grade?|graad|grado) ?|[^\W\d]*? ?)(\d+|(?<![a-z])(?:iv|i{1,3}|v))\b(?![-–]\d)")
"""As in `CTCAE grade 2`, `Stage II`, `T3` and `1 - mild`."""
_ROMAN = {"i": 1, "ii": 2, "iii": 3, "iv": 4, "v": 5}
_NOTHING = re.compile(r"(no|none|not at all|absent|normal|never|geen|keine?|aucune?)\b")


def meant_texts(
    labels: Mapping[str, str], expected: Collection[str], missing: Collection[str], *, are_grades: bool
) -> dict[str, str]:
    """What to read in place of each code, where that is not the code itself.

    `expected` are the folded levels or codes that the column should hold, if any, and `missing` those that the site
    declares. Raises ValueError where the labels number the categories otherwise than the codes do.
    With `are_grades`, 0 is no toxicity.
    """

    def is_absent(code: str, label: str) -> bool:
        if normalised_code(code) in missing or normalised_code(label) in missing:
            return True
        return is_not_known(label, among_numbers=False) and normalised_code(label) not in expected

    absent = {code: "" for code, label in labels.items() if label and is_absent(code, label)}
    named = {code: label for code, label in labels.items() if label and code not in absent}
    says_yes_or_no = len(set(yes_or_no(named.values()).values())) == 2
    if expected:
        by_label, by_code = (sum(normalised_code(text) in expected for text in own) for own in (named.values(), named))
        if by_label >= max(by_code, 1) or (says_yes_or_no and by_code < len(named)):
            return absent | named
        return {code: "" for code in absent if normalised_code(code) not in expected}
    if says_yes_or_no or all(map(readings, named.values())):
        return absent | named
    _refuse_other_numbering(named, are_grades)
    return absent | {code: label for code, label in named.items() if _is_no_measurement(code, named)}


def _refuse_other_numbering(named: Mapping[str, str], are_grades: bool) -> None:
    shifts = {
        code: int(code) - (_ROMAN.get(match[1]) or int(match[1]))
        for code, label in named.items()
        if code.isdecimal() and (match := _NUMBERED.match(normalised_code(label)))
    }
    shifted = list(shifts) if len(shifts) > 1 and len(set(shifts.values())) == 1 and any(shifts.values()) else []
    if are_grades and "0" not in named and _NOTHING.match(normalised_code(named.get("1", ""))):
        shifted.append("1")
    if shifted:
        raise ValueError(
            f"its labels are numbered otherwise than its values: {shifted[0]} stands for '{named[shifted[0]]}'."
        )


def _is_no_measurement(code: str, named: Mapping[str, str]) -> bool:
    """Words in any language on a code such as 99 or -1, but not the -3 of a scale that has a 3, or `88 or older`."""
    number = readings(code).get(".", 0)
    is_short_code = -9 <= number < 0 and code[1:] not in named
    return (is_short_code or is_long_code(number)) and code not in named[code]
