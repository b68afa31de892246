"""A saved model's definition as a formula that a reader can compute."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fedntcp_common.statistics.links import MAX_LOGIT
from fedntcp_common.variables.terms import EACH_GLAND, parse_term

Settings = Mapping[str, Any]
_EXPIT, _LOGIT = "1 / (1 + exp(-S))", "S = ln(p / (1 - p))"
_STORED = {
    "knn": "the vote, from -1 to 1, of the {neighbours} nearest centroids, weighted by patients over distance",
    "random_forest": "the mean share of events in the leaves of {trees} trees, each at most {max_depth} deep",
    "network": "the network's logit, with dose in units of {dose_scale_gy:g} Gy, plus {offset:zg} for any oversampling",
}
_TRANSFORMS = {"sqrt": "sqrt({})", "log": "ln({})", "log1p": "ln(1 + {})", "square": "({})^2"}


def formula(definition: Settings) -> list[str]:
    """`S` is the logit throughout. Each step replaces it, and the last line turns it into the model's output."""
    equation = definition["equation"]
    lines = list(_EQUATIONS.get(equation["kind"], _stored)(equation))
    if any(EACH_GLAND in term for term in terms_of(equation)):
        lines += "", "# Work out S for each gland, with _L and then _R in place of _Each.", "S = (S_L + S_R) / 2"
    for step in definition["recalibration"]:
        lines += "", *_recalibration(step)
    return [*lines, "", f"{definition['output']} = {_EXPIT}"]


def terms_of(equation: Settings) -> list[str]:
    if "architecture" in equation:
        return list(equation["architecture"]["terms"])
    if "predictor" in equation:
        return [equation["predictor"]]
    return list(equation.get("predictors") or equation.get("coefficients", ()))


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


def _linear(equation: Settings, symbol: str = "S") -> Iterator[str]:
    yield f"{symbol} = {_exact(equation['intercept'])}"
    yield from (f"    {_plus(value)} * {_term(term)}" for term, value in equation["coefficients"].items())
    if any(parse_term(term).is_indicator for term in equation["coefficients"]):
        yield "# A square bracket is 1 where it holds, and 0 otherwise."


def _weibull(equation: Settings) -> Iterator[str]:
    horizon = _exact(equation["horizon_months"])
    yield from _linear(equation, "L")
    yield f"p = 1 - exp(-(({horizon} / exp(L))^exp({_exact(equation['log_shape'])})))  # by {horizon} months"
    yield _LOGIT


def _lkb(equation: Settings) -> Iterator[str]:
    td50, m = _exact(equation["td50_gy"]), _exact(equation["m"])
    yield f"t = ({_term(equation['predictor'])} - {td50}) / ({m} * {td50})  # TD50 = {td50} Gy, m = {m}"
    yield "p = Phi(t)  # the standard normal distribution function"
    yield _LOGIT


def _naive_bayes(equation: Settings) -> Iterator[str]:
    rate = _exact(equation["event_rate"])
    yield "# N(x, mean, variance) is the normal density: first among events, then among non-events."
    yield f"S = ln({rate} / (1 - {rate}))"
    for index, term in enumerate(equation["predictors"]):
        others, events = (
            f"N({_term(term)}, {_exact(means[index])}, {_exact(variances[index])})"
            for means, variances in zip(equation["means"], equation["variances"], strict=True)
        )
        yield f"    + ln({events} / {others})"


def _stored(equation: Settings) -> Iterator[str]:
    """For a kind that has no short formula."""
    kind = equation["kind"]
    if kind == "svm":
        rbf = "the RBF kernel (gamma = {gamma:g} / number of terms; {random_features} random features)"
        what = "the decision value of an SVM with C = {c:g} and " + (
            rbf if equation["kernel"] == "rbf" else "no kernel"
        )
    else:
        what = _STORED.get(kind, "the model's output")
    yield f"# S is {what.format(**equation)}."
    yield f"S = {kind}(inputs)  # too many numbers to print: `fedntcp predict` applies the saved model"


def _recalibration(step: Settings) -> Iterator[str]:
    if step["method"] == "isotonic":
        yield "# Isotonic recalibration: straight lines between these points, and level beyond them."
        yield f"p = interpolate({_EXPIT}, ["
        yield from (
            f"    ({_exact(x)}, {_exact(y)})," for x, y in zip(step["predicted"], step["observed"], strict=True)
        )
        yield from ("])", _LOGIT)
        return
    purpose = {
        "intercept": "Recalibration of the intercept",
        "platt": "Platt scaling",
        "prevalence": "Correction to the stated prevalence",
    }
    yield f"# {purpose[step['method']]}."
    yield f"S = {_exact(step['intercept'])} {_plus(step['slope'])} * clip(S, -{MAX_LOGIT:g}, {MAX_LOGIT:g})"


_EQUATIONS: dict[str, Callable[[Settings], Iterator[str]]] = {
    "logistic": _linear,
    "weibull": _weibull,
    "lkb": _lkb,
    "naive_bayes": _naive_bayes,
}
