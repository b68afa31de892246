"""Whether a labelled column of an SPSS or Stata file means its codes or its labels."""

import re
from collections.abc import Collection, Mapping

from fedntcp_client.intake.tables.codes import is_not_known, yes_or_no
from fedntcp_client.intake.tables.numbers import readings
from fedntcp_common.variables.declarations import normalised_code

_NUMBERED = re.compile(r"[^\W\d]*\s?(\d+)\b(?![-–]\d)")
"""As in `Grade 2`, `T3` and `1 - mild`."""


def meant_texts(labels: Mapping[str, str], expected: Collection[str], missing: Collection[str]) -> dict[str, str]:
    """What to read in place of each code, where that is not the code itself.

    `expected` are the folded levels or codes that the column should hold, if any, and `missing` those that the site
    declares. Raises ValueError where the labels number the categories otherwise than the codes do.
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
    numbered = {code: match for code, label in named.items() if code.isdecimal() and (match := _NUMBERED.match(label))}
    shifts = {int(code) - int(match[1]) for code, match in numbered.items()}
    if len(numbered) > 1 and len(shifts) == 1 and shifts != {0}:
        code = next(iter(numbered))
        raise ValueError(f"its labels are numbered otherwise than its values: {code} stands for '{named[code]}'.")
    return absent
