"""Starting a logistic fit, and saying why one has no maximum."""

from fedntcp_common.procedures.fit import maximise
from fedntcp_common.procedures.logistic import Design, LogisticFit
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import FitRole, LogisticStart
from fedntcp_common.statistics.newton import CollinearityError, NoMaximumError


async def fit_logistic(
    design: Design, part: Part, scaling: Scaling, role: FitRole, *, ridge: float = 0, after: LogisticFit | None = None
) -> LogisticFit:
    """`after` is a fit of the first few terms."""
    terms, term_checks = scaling.inputs.terms, design.term_checks
    start = LogisticStart(
        model=design.model,
        part=part,
        role=role,
        screened=scaling.screened,
        terms=terms,
        ridge=ridge,
        after=after.name if after else None,
    )
    fit = design.begin(start, scaling, after.coefficients if after and after.name else None)
    try:
        return LogisticFit.of(start, scaling, await maximise(term_checks.totals, term_checks.all_training, start, fit))
    except NoMaximumError as error:
        names = ", ".join(f"'{terms[column - 1]}'" for column in error.columns if column) or "the predictors"
        if isinstance(error, CollinearityError):
            raise FitError(f"{names} are collinear: one follows from the others. Remove one") from None
        raise FitError(
            f"separation: for some or all patients the outcome follows exactly from {names}, so the coefficients "
            "are infinite. Remove that predictor, merge its rare levels, or add patients"
        ) from None
