"""A site's clinical table, read in the study's terms."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from fedntcp_client.intake.numbers import AmbiguousNumber, decimal_marks, parse_numbers, readings
from fedntcp_client.intake.table import are_many, read_table
from fedntcp_client.intake.table_settings import ColumnSettings, fold_name
from fedntcp_client.intake.units import conversion, fold_unit, rival_unit
from fedntcp_client.site_file import SiteFile
from fedntcp_common.arrays import Floats
from fedntcp_common.errors import InputError
from fedntcp_common.variables import Variable, fold_code

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "<na>", ".", "?", "unknown", "missing"}
_MISSING_NUMBER = _MISSING | {"-", "--", "–", "—"}
"""In a column of codes, a dash may mean negative."""
_YES_NO = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}
_ROWS_FOR_DECIMAL_MARK = 200
_NINES = (9, 99, 999, 9999, 99999)
_A_CODE = "lies far from the other values, and looks like a code for 'not known'"


@dataclass(frozen=True)
class Column:
    header: str
    values: Floats
    """By row of the table, in the study's unit or as the index of a level. NaN where missing or invalid."""
    invalid: dict[int, str]
    """By row, what is wrong."""


@dataclass(frozen=True)
class Rules:
    """What a column may hold."""

    variable: Variable
    remedy: str = "Correct the values, or the column's unit or missing codes in the site file."
    whole_numbers: bool = False
    decides_outcome: bool = False
    may_be_empty: bool = False


class ClinicalTable:
    def __init__(self, site: SiteFile) -> None:
        self._site = site
        self._settings = {fold_name(name): entry for name, entry in site.columns.items()}
        self.table = read_table(site.clinical, self.header("patient_id"), site.table)
        for name in site.columns:  # else a mistyped entry would be ignored, and its codes or unit with it
            if not self.has(name):
                self._cells(name)

    def settings(self, name: str) -> ColumnSettings:
        return self._settings.get(fold_name(name), ColumnSettings())

    def header(self, name: str) -> str:
        return self.settings(name).header or name

    def has(self, name: str) -> bool:
        return self.table.has(self.header(name))

    def read(self, name: str, rules: Rules) -> Column:
        """A few bad values are returned as such. Many are a fault of the column, and raise InputError."""
        cells, settings = self._cells(name), self.settings(name)
        for index in self.table.broken:
            cells[index] = ""
        counts = Counter(cells)
        if settings.codes or rules.variable.levels:
            values, problems = self._decode(name, list(counts), rules.variable)
        else:
            values, problems = self._parse(name, list(counts), rules.variable)
        texts = list(values)
        numbers = np.array(list(values.values()), dtype=np.float64)
        if not (settings.codes or rules.variable.levels or rules.variable.range):
            problems |= {texts[at]: _A_CODE for at in _codes_for_not_known(numbers)}
        numbers *= self._unit_factor(name, rules.variable)
        lowest, highest = rules.variable.range or (-1e15, 1e15)
        slack = 1e-12 * max(abs(lowest), abs(highest))  # a converted value may overshoot the bound that it sits on
        for at in np.flatnonzero((numbers < lowest - slack) | (numbers > highest + slack)):
            problems[texts[at]] = f"is outside the range {lowest:g} to {highest:g} {rules.variable.unit or ''}".strip()
        if rules.whole_numbers:
            problems = {texts[at]: "is not a whole number" for at in np.flatnonzero(numbers % 1)} | problems
        by_text = dict.fromkeys(counts, np.nan) | dict(zip(texts, numbers.tolist(), strict=True))
        by_text |= dict.fromkeys(problems, np.nan)
        by_row = np.fromiter(map(by_text.__getitem__, cells), np.float64, len(cells))
        invalid = [at for at in np.flatnonzero(np.isnan(by_row)).tolist() if cells[at] in problems]
        column = Column(self.header(name), by_row, {at: f"'{cells[at][:60]}' {problems[cells[at]]}" for at in invalid})
        self._refuse_faulty(name, column, Counter({text: counts[text] for text in problems}), rules)
        return column

    def require(self, names: Iterable[str]) -> None:
        """Names all the columns that are absent at once. Reading a single one gives a fuller message."""
        absent = [name for name in dict.fromkeys(names) if not self.has(name)]
        if len(absent) > 1:
            near = {name: get_close_matches(name, self.table.header, 1) for name in absent[:20]}
            listed = ", ".join(f"'{name}'" + "".join(f" (is it '{h}'?)" for h in own) for name, own in near.items())
            raise InputError(
                f"{self.table.source}: {len(absent)} columns are absent: {listed}{', ...' * (len(absent) > 20)}. Add "
                "them or, if the table calls them something else, give their headers under [columns] in the site file."
            )

    def fault(self, name: str, message: str) -> InputError:
        return InputError(f"{self.table.source}, column '{self.header(name)}': {message}")

    def _cells(self, name: str) -> list[str]:
        try:
            return self.table.cells(self.header(name))
        except InputError as error:
            if self.has(name):
                raise
            if fold_name(name) in self._settings:
                raise InputError(f"{error} Correct the entry '{name}' under [columns] in the site file.") from None
            raise InputError(
                f'{error} If the table calls it something else, add "{name}" = "its header" under [columns] '
                "in the site file."
            ) from None

    def _declared_missing(self, name: str) -> set[str]:
        return set(map(fold_code, (*self._site.table.missing, *self.settings(name).missing)))

    def _decode(self, name: str, texts: list[str], variable: Variable) -> tuple[dict[str, float], dict[str, str]]:
        """A site's codes replace the levels: with 1 and 2 mapped to 0 and 1, a stray 0 must not pass."""
        codes = self.settings(name).codes or {level: level for level in variable.levels or ()}
        try:
            meanings = {fold_code(code): _meaning(meaning, variable) for code, meaning in codes.items()}
        except ValueError as error:
            raise self.fault(name, f"its codes in the site file do not fit the study: {error}") from None
        if not self.settings(name).codes:
            meanings = {code: level for code, level in meanings.items() if code not in self._declared_missing(name)}
        missing = _MISSING | self._declared_missing(name)
        unknown = f"is not one of {', '.join(list(codes)[:12])}{', ...' if len(codes) > 12 else ''}"
        values, problems = {}, {}
        for text in texts:
            if (code := fold_code(text)) in meanings:
                values[text] = meanings[code]
            elif code not in missing:
                problems[text] = unknown
        return values, problems

    def _parse(self, name: str, texts: list[str], variable: Variable) -> tuple[dict[str, float], dict[str, str]]:
        settings, declared_missing = self.settings(name), self._declared_missing(name)
        if declared_missing:
            texts = [text for text in texts if fold_code(text) not in declared_missing]
        unit = fold_unit(settings.unit or variable.unit or "")
        mark = settings.decimal or self._site.table.decimal
        values = parse_numbers(texts, unit, mark, self.table.stored_numbers, self._usual_decimal_mark)
        if isinstance(values, AmbiguousNumber):
            row = self.table.row_numbers[self._cells(name).index(values.text)]
            raise self.fault(
                name,
                f"'{values.text}' in row {row} is ambiguous: {values.smaller:g} or {values.larger:g}? Write the "
                'column in one way, and give its decimal mark in the site file, under [table]: decimal = "," or ".".',
            )
        words = [text for text in texts if text not in values and fold_code(text) not in _MISSING_NUMBER]
        if not unit and set(values.values()) <= {0, 1}:
            answers = {text: _YES_NO[fold_code(text)] for text in words if fold_code(text) in _YES_NO}
            if len(answers) > len(words) / 2:  # among other codes, N could be anything
                values |= answers
        return values, {text: "is not a number" for text in words if text not in values}

    def _usual_decimal_mark(self) -> str | None:
        top = self.table.rows[:_ROWS_FOR_DECIMAL_MARK]
        marks = decimal_marks({cell.strip() for row in top for cell in row} - self.table.stored_numbers)
        if len(marks) == 1:
            return marks.pop()
        return "." if self.table.separator == "," or not (marks or self.table.separator == ";") else None

    def _unit_factor(self, name: str, variable: Variable) -> float:
        unit = self.settings(name).unit
        if variable.unit is None:
            return 1
        if unit is None:
            at = self.table.position(self.header(name))
            if rival := rival_unit(f"{self.table.header[at]} ({self.table.subheader[at]})", variable.unit):
                raise self.fault(
                    name,
                    f"the header says {rival}, but the study counts in {variable.unit}. "
                    f'Give the column\'s unit in the site file, under [columns."{name}"]: unit = "{rival}".',
                )
            return 1
        if (factor := conversion(unit, variable.unit)) is None:
            raise self.fault(
                name,
                f"the site file gives its unit as {unit}, which cannot be converted to the study's {variable.unit}. "
                "Correct the unit, or convert the column.",
            )
        return factor

    def _refuse_faulty(self, name: str, column: Column, bad: Counter[str], rules: Rules) -> None:
        """Dropping many patients, or all who share a code, would change the cohort and not just trim it."""
        valid = int(np.isfinite(column.values).sum())
        if not bad:
            if not valid and not rules.may_be_empty:
                raise self.fault(name, "it has no values. Fill it in, or name another column in the site file.")
            return
        coded = bool(self.settings(name).codes or rules.variable.levels)
        many = are_many(bad.total(), bad.total() + valid)
        if not many and not ((coded or rules.decides_outcome) and max(bad.values()) >= 3):
            return
        remedy = rules.remedy
        index, problem = next(iter(column.invalid.items()))
        if coded:
            remedy = f'Under [columns."{name}"] in the site file, map each code in codes, or list it in missing.'
        elif not valid and not rules.decides_outcome and not any(map(readings, bad)):
            remedy = (
                f"For categories, declare the levels in the study, under [variables.{name}], "
                "or map each code to a number in the site file."
            )
        seen = ", ".join(f"'{text[:30]}' ({count})" for text, count in bad.most_common(6))
        raise self.fault(
            name,
            f"{bad.total()} of {bad.total() + valid} values cannot be used: {seen}{', ...' if len(bad) > 6 else ''}. "
            f"In row {self.table.row_numbers[index]}, {problem}. {remedy}",
        )


def _codes_for_not_known(numbers: Floats) -> list[int]:
    """Where the likes of 999 and -99 stand among a column's distinct numbers, if the others come nowhere near."""
    suspect = np.isin(np.abs(numbers), _NINES)
    if set(numbers[~suspect][:3].tolist()) not in ({0, 1}, {1, 2}):  # a count can well be 9, but a yes or no cannot
        suspect &= numbers != 9
    if len(others := numbers[~suspect]) < 2:
        return []
    reach = 3 * np.ptp(others)
    lowest = 0 if others.min() >= 0 else others.min() - reach
    highest = max(others.max() + reach, 2 * others.max())
    return np.flatnonzero(suspect & ((numbers < lowest) | (numbers > highest))).tolist()


def _meaning(meaning: str, variable: Variable) -> float:
    if variable.levels:
        return variable.level_index(meaning)
    if "." not in (found := readings(meaning)):
        raise ValueError(f"'{meaning}' is not a number, and the study declares no levels.")
    return found["."]
