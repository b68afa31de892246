"""How a model is printed as a formula that a reader can compute. `S` is the logit throughout."""

from collections.abc import Iterable, Iterator

from fedntcp_common.variables.terms import Term, factors_of, parse_term

FROM_LOGIT = "1 / (1 + exp(-S))"
TO_LOGIT = "S = ln(p / (1 - p))"
_TRANSFORMS = {"sqrt": "sqrt({})", "log": "ln({})", "log1p": "ln(1 + {})", "square": "({})^2"}


def exact(value: float) -> str:
    return f"{value:.7g}"


def plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {exact(abs(value))}"


def printed(text: str) -> str:
    """A term."""
    return " * ".join(map(_printed, parse_term(text).factors))


def _printed(term: Term) -> str:
    if term.column:
        knots = (term.knots[term.column - 1], *term.knots[-2:], term.knots[0])
        return f"spline({_printed(term.linear)}, {', '.join(map(exact, knots))})"
    if term.transform:
        return _TRANSFORMS[term.transform].format(term.name)
    if term.level is not None:
        return f"[{term.name} is {term.level}]"
    return term.name if term.at_least is None else f"[{term.name} >= {exact(term.at_least)}]"


def legend(terms: Iterable[str]) -> Iterator[str]:
    factors = factors_of(terms)
    if any(own.is_indicator for own in factors):
        yield "# A square bracket is 1 where it holds, and 0 otherwise."
    if any(own.column for own in factors):
        yield "# spline(x, a, b, c, d) = (P(x - a) - P(x - b) * (c - a) / (c - b) + P(x - c) * (b - a) / (c - b))"
        yield "#     / (c - d)^2, where P(x) = max(x, 0)^3."


def in_words(kind: str, meaning: str) -> Iterator[str]:
    """For a kind that has no short formula."""
    yield f"# S is {meaning}."
    yield f"S = {kind}(inputs)  # too many numbers to print: `fedntcp predict` applies the saved model"
