"""How a model is printed as a formula that a reader can compute. `S` is the logit throughout."""

from collections.abc import Iterator

from fedntcp_common.variables.terms import parse_term

FROM_LOGIT = "1 / (1 + exp(-S))"
TO_LOGIT = "S = ln(p / (1 - p))"
_TRANSFORMS = {"sqrt": "sqrt({})", "log": "ln({})", "log1p": "ln(1 + {})", "square": "({})^2"}


def exact(value: float) -> str:
    return f"{value:.7g}"


def plus(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {exact(abs(value))}"


def printed(text: str) -> str:
    """A term."""
    term = parse_term(text)
    if term.transform:
        return _TRANSFORMS[term.transform].format(term.name)
    if term.level is not None:
        return f"[{term.name} is {term.level}]"
    return term.name if term.at_least is None else f"[{term.name} >= {exact(term.at_least)}]"


def in_words(kind: str, meaning: str) -> Iterator[str]:
    """For a kind that has no short formula."""
    yield f"# S is {meaning}."
    yield f"S = {kind}(inputs)  # too many numbers to print: `fedntcp predict` applies the saved model"
