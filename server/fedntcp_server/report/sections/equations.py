"""A saved model's definition as a formula that a reader can compute."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fedntcp_common.terms import parse_term

Settings = Mapping[str, Any]
_TRANSFORMS = {"sqrt": "sqrt({})", "log": "ln({})", "log1p": "ln(1 + {})", "square": "({})^2"}


def formula(definition: Settings) -> list[str]:
    """The equation gives `p`, each recalibration replaces it, and the last line names the result."""
    equation = definition["equation"]
    lines = list(_EQUATIONS.get(equation["kind"], _stored)(equation))
    for step in definition["recalibration"]:
        lines += "", *_recalibration(step)
    return [*lines, "", f"{definition['output']} = p"]


def _exact(value: float) -> str:
    return f"{value:.7g}"


def _plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {_exact(abs(value))}"


def _term(text: str) -> str:
    term = parse_term(text)
    if term.transform:
        return _TRANSFORMS[term.transform].format(term.name)
    if term.level is not None:
        return f"[{term.name} is {term.level}]"
    return term.name if term.at_least is None else f"[{term.name} >= {_exact(term.at_least)}]"


def _linear(equation: Settings) -> Iterator[str]:
    yield f"S = {_exact(equation['intercept'])}"
    yield from (f"    {_plus(value)} * {_term(term)}" for term, value in equation["coefficients"].items())
    if any(parse_term(term).is_indicator for term in equation["coefficients"]):
        yield "# A square bracket is 1 where it holds, and 0 otherwise."


def _logistic(equation: Settings) -> Iterator[str]:
    yield from _linear(equation)
    yield "p = 1 / (1 + exp(-S))"


def _weibull(equation: Settings) -> Iterator[str]:
    horizon = _exact(equation["horizon_months"])
    yield from _linear(equation)
    yield f"p = 1 - exp(-(({horizon} / exp(S))^exp({_exact(equation['log_shape'])})))  # by {horizon} months"


def _lkb(equation: Settings) -> Iterator[str]:
    td50, m = _exact(equation["td50_gy"]), _exact(equation["m"])
    yield f"t = ({_term(equation['predictor'])} - {td50}) / ({m} * {td50})  # TD50 = {td50} Gy, m = {m}"
    yield "p = Phi(t)  # the standard normal distribution function"


def _stored(equation: Settings) -> Iterator[str]:
    """For a kind that has no short formula."""
    yield f"p = {equation['kind']}(predictors)  # its parameters are in the saved model"
    yield from (f"# {name}: {value}" for name, value in equation.items() if isinstance(value, int | float))


def _recalibration(step: Settings) -> Iterator[str]:
    if step["method"] == "isotonic":
        yield "# Isotonic recalibration: straight lines between these points, and level beyond them."
        yield "p = interpolate(p, ["
        yield from (
            f"    ({_exact(x)}, {_exact(y)})," for x, y in zip(step["predicted"], step["observed"], strict=True)
        )
        yield "])"
        return
    purpose = {
        "intercept": "Recalibration of the intercept",
        "platt": "Platt scaling",
        "prevalence": "Correction to the stated prevalence",
    }
    yield f"# {purpose[step['method']]}."
    yield f"p = 1 / (1 + exp(-({_exact(step['intercept'])} {_plus(step['slope'])} * ln(p / (1 - p)))))"


_EQUATIONS: dict[str, Callable[[Settings], Iterator[str]]] = {"logistic": _logistic, "weibull": _weibull, "lkb": _lkb}
