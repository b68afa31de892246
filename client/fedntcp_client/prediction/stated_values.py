"""Values that are stated once for all patients, as in `--set age=63`."""

import math
from collections.abc import Iterable, Mapping

from fedntcp_client.intake.tables.codes import is_not_known, same_answers, yes_or_no
from fedntcp_client.intake.tables.numbers import readings
from fedntcp_client.intake.tables.table_settings import normalised_name
from fedntcp_client.prediction.model_needs import allowed_in_words, needs_of, unit_of
from fedntcp_common.io.errors import InputError, shortened, suggest
from fedntcp_common.models.model_file import ModelFile
from fedntcp_common.variables.declarations import Predictor, Variable, normalised_code

_POSSIBLE = {"Gy": (0, 300), "%": (0, 100), "cc": (0, 100_000), "fraction": (0, 1)}


def refuse_unused(names: Iterable[str], models: Iterable[ModelFile]) -> None:
    """A mistyped name must not pass for a value that was taken into account."""
    known = {normalised_name(own.name): own.name for model in models for own in needs_of(model).predictors}
    seen = set()
    for name in names:
        if (folded := normalised_name(name)) not in known:
            raise InputError(f"'{shortened(name)}' is not a predictor here. {suggest(name, known.values())}")
        if folded in seen:
            raise InputError(f"{known[folded]} is given twice. Give it once.")
        seen.add(folded)


def stated_values(model: ModelFile, texts: Mapping[str, str]) -> dict[Predictor, float]:
    """A level as its index, and NaN for a value that is not known."""
    needs, by_name = needs_of(model), {normalised_name(name): text.strip() for name, text in texts.items()}
    values = {}
    for predictor in (own for own in needs.predictors if normalised_name(own.name) in by_name):
        text = by_name[normalised_name(predictor.name)]
        try:
            values[predictor] = _read(text, model, predictor)
            if math.isnan(values[predictor]) and predictor not in needs.imputed:
                raise ValueError("the model cannot impute a missing value")
        except ValueError as error:
            wanted = allowed_in_words(model, predictor)
            raise InputError(f"{predictor.name} is '{shortened(text)}', but {error}. Give {wanted}.") from None
    return values


def _read(text: str, model: ModelFile, predictor: Predictor) -> float:
    variable, unit = model.variables.get(predictor.name, Variable()), unit_of(model, predictor)
    codes = list(map(normalised_code, variable.codes))
    if (code := same_answers([text], codes).get(text, normalised_code(text))) in codes:
        return variable.code_index(code)
    if is_not_known(text, among_numbers=not codes):
        return math.nan
    if codes:
        raise ValueError("that is not one of its levels")
    found = readings(text.casefold().removesuffix(unit.casefold()).strip()) or ({} if unit else yes_or_no([text]))
    if not found:
        raise ValueError("that is not a number")
    if "," in text and len(set(found.values())) > 1:
        raise ValueError("its comma could mark decimals or thousands")
    value = found.get(".", next(iter(found.values())))
    lowest, highest = variable.range or (_POSSIBLE[unit] if predictor.dose else (-1e15, 1e15))
    if not lowest <= value <= highest:
        raise ValueError(f"that is outside the range {lowest:g} to {highest:g}")
    return value
