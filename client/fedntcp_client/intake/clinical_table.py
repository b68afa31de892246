"""A site's clinical table, read in the study's terms."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from fedntcp_client.intake.site_file import SiteFile
from fedntcp_client.intake.tables.codes import is_castor_code, is_not_known, numeric_codes, same_answers, yes_or_no
from fedntcp_client.intake.tables.dvh_headers import dvh_columns, expand_doses
from fedntcp_client.intake.tables.labels import meant_texts
from fedntcp_client.intake.tables.numbers import AmbiguousNumber, decimal_marks, parse_numbers, readings
from fedntcp_client.intake.tables.redcap import Events, boxes_not_known
from fedntcp_client.intake.tables.table import REDCAP_HEADERS, Table, are_many, normalised_id, read_table
from fedntcp_client.intake.tables.table_settings import ALL_DOSES, ColumnSettings, TableSettings, normalised_name
from fedntcp_client.intake.tables.units import conversion, normalised_unit, rival_unit
from fedntcp_common.dosimetry.tabulated_dvh import DvhPoints
from fedntcp_common.io.errors import InputError, abridged, shortened
from fedntcp_common.outcomes.endpoint import GRADE_RANGE
from fedntcp_common.statistics.arrays import Bools, Floats
from fedntcp_common.variables.declarations import DoseConvention, Variable, normalised_code

_ROWS_FOR_DECIMAL_MARK = 200
_MOST_CATEGORIES = 200
_ANY_NUMBER = (-1e15, 1e15)
_CONVENTIONS = {"eqd2": "EQD2", "physical": "physical dose"}
_A_CODE = "lies far from the other values, and looks like a code for 'not known'"


@dataclass(frozen=True)
class TableColumn:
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
    has_default_range: bool = False
    """The study declared none, so the range does not settle whether a 99 is a code."""

    @property
    def are_grades(self) -> bool:
        return self.decides_outcome and self.whole_numbers and self.variable.range == GRADE_RANGE


class ClinicalTable:
    def __init__(self, site: SiteFile, file: Table | None = None) -> None:
        """`file` stands in for the one that the site file names."""
        self._site = site
        self._settings = {normalised_name(name): entry for name, entry in site.columns.items()}
        file = file or read_table(site.clinical, self.header("patient_id"), site.table, allow_events=True)
        self._file = file
        patients = list(filter(None, map(normalised_id, file.ids))) if any(map(file.has, REDCAP_HEADERS)) else []
        asks_for_events = any(entry.event or entry.instance for entry in site.columns.values())
        self._events = Events(file) if asks_for_events or len(set(patients)) < len(patients) else None
        self.table = self._events.patients if self._events else file
        """With a row for each patient."""
        self.notes = list(self.table.notes)
        self.dvhs: dict[str, list[DvhPoints | str | None]] = {}
        """Those that have been read, by organ and row."""
        self._dvh_columns: dict[str, Mapping[float, str]] = {}
        self._names = [name for name in site.columns if not ALL_DOSES.fullmatch(name)]
        for name, entry in site.columns.items():  # else a mistyped entry would be ignored, with its codes or unit
            if ALL_DOSES.fullmatch(name):
                self._add_doses(name, entry)
            elif not self.has(name):
                self._file_cells(name)

    def _add_doses(self, name: str, entry: ColumnSettings) -> None:
        try:
            entries = expand_doses(name, entry, self.table.header)
        except ValueError as error:
            raise InputError(
                f"{self.table.source}: {error}. See the entry '{name}' under [columns] in the site file."
            ) from None
        self._names += entries
        self._settings = {normalised_name(own): entry for own, entry in entries.items()} | self._settings

    def without(self, rows: Collection[int]) -> "ClinicalTable":
        """A view in which these patients' cells are empty, so that what they hold is no fault of a column."""
        if not rows:
            return self
        patients = {normalised_id(self.table.ids[row]) for row in rows}

        def emptied(table: Table) -> Table:
            ignored = (row for row, patient in enumerate(table.ids) if normalised_id(patient) in patients)
            return replace(table, broken=table.broken | dict.fromkeys(ignored, "is not read"))

        view = copy(self)
        view._file, view.dvhs = emptied(self._file), {}
        view.table = replace(emptied(self.table), ungrouped=view._file) if self._events else view._file
        return view

    def categories(self, name: str, expected: tuple[str, ...]) -> tuple[str, ...]:
        """Levels for a column that the study declares none for: those expected, and whatever else it holds."""
        cells, _ = self._cells(name, Rules(Variable.model_construct(levels=expected)))
        texts = (text for text in dict.fromkeys(cells) if not is_not_known(text, among_numbers=False))
        levels: dict[str, str] = {}
        codes = self.settings(name).codes
        for text in (*expected, *(codes.values() if codes else texts)):
            levels.setdefault(normalised_code(text), text)
        if len(levels) > _MOST_CATEGORIES:
            raise self.fault(
                name,
                f"it has over {_MOST_CATEGORIES} different texts, so it holds no categories. Name another column in "
                f"the site file, or have the levels declared in the study, under [variables.{name}].",
            )
        return tuple(levels.values())

    def dvh_columns(self, structure: str) -> Mapping[float, str]:
        """The names of its V columns by dose in Gy, or none if they are too few for a DVH."""
        if structure not in self._dvh_columns:
            self._dvh_columns[structure] = dvh_columns(structure, [*self.table.header, *self._names])
        return self._dvh_columns[structure]

    def stated_dose(self, name: str) -> ColumnSettings | TableSettings:
        """Whichever gives the column's `dose` and `alpha_beta_gy`."""
        return self.settings(name) if self.settings(name).dose else self._site.table

    def require_dose(self, name: str, dose: DoseConvention | None, alpha_beta_gy: float) -> None:
        stated = self.stated_dose(name)
        if stated.dose is None:
            raise self.fault(
                name,
                f'a dose metric must be declared physical or EQD2. Under [columns."{name}"] in the site file, '
                'or [table] for all columns, add dose = "physical", or dose = "eqd2" and alpha_beta_gy.',
            )
        if dose and stated.dose != dose:
            raise self.fault(
                name,
                f"it holds {_CONVENTIONS[stated.dose]}, but the model uses {_CONVENTIONS[dose]}, and a metric "
                "cannot be converted. Change the model's dose, or supply that metric, the physical DVH or images.",
            )
        if stated.dose == "eqd2" and stated.alpha_beta_gy != alpha_beta_gy:
            raise self.fault(
                name,
                f"it holds EQD2 with alpha/beta = {stated.alpha_beta_gy:g} Gy, but the study uses {alpha_beta_gy:g} "
                "Gy. Compute the column again, or supply the physical DVH or images in its place.",
            )

    def settings(self, name: str) -> ColumnSettings:
        return self._settings.get(normalised_name(name), ColumnSettings())

    def header(self, name: str) -> str:
        return self.settings(name).header or name

    def has(self, name: str) -> bool:
        return self.table.has(self.header(name))

    def same_cells(self, first: str, second: str) -> bool:
        """Whether two variables read one column, at the same event."""
        events = [self.settings(name).event for name in (first, second)]
        instances = {self.settings(name).instance for name in (first, second)}
        if instances == {"first", "last"} or (all(events) and len({normalised_name(own or "") for own in events}) > 1):
            return False
        return normalised_name(self.header(first)) == normalised_name(self.header(second))

    def read(self, name: str, rules: Rules) -> TableColumn:
        """A few bad values are returned as such. Many are a fault of the column, and raise InputError."""
        cells, row_numbers = self._cells(name, rules)
        counts = Counter(cells)
        if self.settings(name).codes or rules.variable.levels:
            values, problems = self._decode(name, list(counts), rules.variable)
        else:
            values, problems = self._parse(name, cells, row_numbers, counts, rules)
        texts = list(values)
        numbers = np.array(list(values.values()), dtype=np.float64) * self._unit_factor(name, rules.variable)
        for at in np.flatnonzero(_outside(numbers, rules.variable)):
            lowest, highest = rules.variable.range or _ANY_NUMBER
            problems[texts[at]] = f"is outside the range {lowest:g} to {highest:g} {rules.variable.unit or ''}".strip()
        if rules.whole_numbers:
            problems = {texts[at]: "is not a whole number" for at in np.flatnonzero(numbers % 1)} | problems
        by_text = dict.fromkeys(counts, np.nan) | dict(zip(texts, numbers.tolist(), strict=True))
        by_text |= dict.fromkeys(problems, np.nan)
        by_row = np.fromiter(map(by_text.__getitem__, cells), np.float64, len(cells))
        invalid = [at for at in np.flatnonzero(np.isnan(by_row)).tolist() if cells[at] in problems]
        column = TableColumn(
            self.header(name), by_row, {at: f"'{shortened(cells[at], 60)}' {problems[cells[at]]}" for at in invalid}
        )
        self._refuse_faulty(name, column, row_numbers, Counter({text: counts[text] for text in problems}), rules)
        return column

    def require(self, names: Iterable[str]) -> None:
        """Names all the columns that are absent at once. Reading a single one gives a fuller message."""
        absent = [name for name in dict.fromkeys(names) if not self.has(name)]
        if len(absent) > 1:
            near = {name: get_close_matches(name, self.table.header, 1) for name in absent[:10]}
            listed = abridged(f"'{name}'" + "".join(f" (is it '{h}'?)" for h in near.get(name, ())) for name in absent)
            raise InputError(
                f"{self.table.source}: {len(absent)} columns are absent: {listed}. Add "
                "them or, if the table calls them something else, give their headers under [columns] in the site file."
            )

    def fault(self, name: str, message: str) -> InputError:
        return InputError(f"{self.table.source}, column '{self.header(name)}': {message}")

    def _cells(self, name: str, rules: Rules) -> tuple[list[str], list[int]]:
        """Each patient's text, with labels in place of codes where those are meant, and the row that it is in."""
        cells, settings, file = self._file_cells(name), self.settings(name), self._file
        declared_missing = self._declared_missing(name)
        expected = set(map(normalised_code, settings.codes or rules.variable.codes))
        place = f'under [columns."{name}"] in the site file.'
        if labels := file.value_labels.get(file.position(self.header(name))):
            try:
                meant = meant_texts(labels, expected, declared_missing, are_grades=rules.are_grades)
            except ValueError as error:
                raise self.fault(name, f"{error} Give each label's number in codes, {place}") from None
            cells = [meant.get(cell, cell) for cell in cells]
        for row in (*file.broken, *boxes_not_known(file, self.header(name))):
            cells[row] = ""
        if not self._events:
            return cells, file.row_numbers

        def is_value(text: str) -> bool:
            absent = normalised_code(text) in declared_missing or is_not_known(text, among_numbers=False)
            return normalised_code(text) in expected or not (absent or is_not_known(text, among_numbers=not expected))

        try:
            rows = self._events.choose(cells, settings, is_value, one_event=rules.decides_outcome)
        except ValueError as error:
            raise self.fault(name, f"{error} {place}") from None
        return (
            ["" if row is None or at in self.table.broken else cells[row] for at, row in enumerate(rows)],
            [0 if row is None else file.row_numbers[row] for row in rows],
        )

    def _file_cells(self, name: str) -> list[str]:
        try:
            return self._file.cells(self.header(name))
        except InputError as error:
            if self.has(name):
                raise
            if normalised_name(name) in self._settings:
                raise InputError(f"{error} Correct the entry '{name}' under [columns] in the site file.") from None
            raise InputError(
                f'{error} If the table calls it something else, add "{name}" = "its header" under [columns] '
                "in the site file."
            ) from None

    def _declared_missing(self, name: str) -> set[str]:
        return set(map(normalised_code, (*self._site.table.missing, *self.settings(name).missing)))

    def _decode(self, name: str, texts: list[str], variable: Variable) -> tuple[dict[str, float], dict[str, str]]:
        """A site's codes replace the levels: with 1 and 2 mapped to 0 and 1, a stray 0 must not pass."""
        codes = self.settings(name).codes or variable.codes
        try:
            meanings = {normalised_code(code): _meaning(meaning, variable) for code, meaning in codes.items()}
        except ValueError as error:
            raise self.fault(name, f"its codes in the site file do not fit the study: {error}") from None
        if not self.settings(name).codes:
            meanings = {code: level for code, level in meanings.items() if code not in self._declared_missing(name)}
            meanings = {text: meanings[code] for text, code in same_answers(texts, meanings).items()} | meanings
        missing = self._declared_missing(name)
        unknown = f"is not one of {abridged(codes)}"
        values, problems = {}, {}
        for text in texts:
            if (code := normalised_code(text)) in meanings:
                values[text] = meanings[code]
            elif code not in missing and not is_not_known(text, among_numbers=False):
                problems[text] = unknown
        return values, problems

    def _parse(
        self, name: str, cells: list[str], row_numbers: list[int], counts: Counter[str], rules: Rules
    ) -> tuple[dict[str, float], dict[str, str]]:
        texts, settings, declared_missing = list(counts), self.settings(name), self._declared_missing(name)
        if declared_missing:
            texts = [text for text in texts if normalised_code(text) not in declared_missing]
        unit = normalised_unit(settings.unit or rules.variable.unit or "")
        mark = settings.decimal or self._site.table.decimal
        values = parse_numbers(texts, unit, mark, self.table.stored_numbers, self._usual_decimal_mark)
        if isinstance(values, AmbiguousNumber):
            row = row_numbers[cells.index(values.text)]
            raise self.fault(
                name,
                f"'{values.text}' in row {row} is ambiguous: {values.smaller:g} or {values.larger:g}? Write the "
                'column in one way, and give its decimal mark in the site file, under [table]: decimal = "," or ".".',
            )
        words = [text for text in texts if text not in values and not is_not_known(text, among_numbers=True)]
        values, problems = self._without_codes(name, values, counts, rules)
        answers = {} if unit else yes_or_no(words)
        if len(answers) > len(words) / 2:  # among other codes, N could be anything
            if set(values.values()) <= {0, 1}:
                values |= answers
            elif sum(map(counts.__getitem__, answers)) > sum(map(counts.__getitem__, values)):
                values, problems = answers, problems | dict.fromkeys(values, "is neither yes nor no")
        return values, problems | {text: "is not a number" for text in words if text not in values}

    def _without_codes(
        self, name: str, values: dict[str, float], counts: Counter[str], rules: Rules
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Castor's codes are missing values. Others are only guessed at, so they count as invalid and are shown."""
        texts, numbers = list(values), np.array(list(values.values()), dtype=np.float64)
        patients = np.fromiter(map(counts.__getitem__, texts), np.int64, len(texts))
        codes, possible = numeric_codes(numbers, patients)
        if rules.variable.range:
            outside = _outside(numbers * self._unit_factor(name, rules.variable), rules.variable)
            possible = (possible | codes) & (patients > 1) & ~outside & rules.has_default_range
            codes = is_castor_code(numbers) & outside
        if possible.any():
            text = texts[possible.argmax()]
            raise self.fault(
                name,
                f"'{text}' may be a value, or a code for 'not known'. If it is a code, list it under "
                f'[columns."{name}"] in the site file: missing = ["{text}"]. If it is a value, declare a range '
                f'in the study, under [variables."{name}"].',
            )
        for at in np.flatnonzero(codes):
            del values[texts[at]]
        return values, {texts[at]: _A_CODE for at in np.flatnonzero(codes & ~is_castor_code(numbers))}

    def _usual_decimal_mark(self) -> str | None:
        top = self._file.rows[:_ROWS_FOR_DECIMAL_MARK]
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

    def _refuse_faulty(
        self, name: str, column: TableColumn, row_numbers: list[int], bad: Counter[str], rules: Rules
    ) -> None:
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
        seen = ", ".join(f"'{shortened(text, 30)}' ({count})" for text, count in bad.most_common(6))
        raise self.fault(
            name,
            f"{bad.total()} of {bad.total() + valid} values cannot be used: {seen}{', ...' if len(bad) > 6 else ''}. "
            f"In row {row_numbers[index]}, {problem}. {remedy}",
        )


def _outside(numbers: Floats, variable: Variable) -> Bools:
    lowest, highest = variable.range or _ANY_NUMBER
    slack = 1e-12 * max(abs(lowest), abs(highest))  # a converted value may overshoot the bound that it sits on
    return (numbers < lowest - slack) | (numbers > highest + slack)


def _meaning(meaning: str, variable: Variable) -> float:
    if variable.levels:
        return variable.code_index(meaning)
    if "." not in (found := readings(meaning)):
        raise ValueError(f"'{meaning}' is not a number, and the study declares no levels.")
    return found["."]
