"""Starting the fit of a regression, and saying why one has no maximum."""

from dataclasses import dataclass

from fedntcp_common.procedures.fit import maximise
from fedntcp_common.procedures.forms import CoxForm, Form, form_of
from fedntcp_common.procedures.regression import Design, RegressionFit
from fedntcp_common.procedures.scaling import Scaling
from fedntcp_common.procedures.totals import FitError
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.protocol.requests.likelihood import FitRole, RegressionStart
from fedntcp_common.statistics.newton import CollinearityError, NoMaximumError
from fedntcp_common.statistics.penalised import WithheldError
from fedntcp_common.study.toxicity import ToxicityStudy


@dataclass(frozen=True)
class Fitter:
    """Makes one model's fits to one set of patients."""

    design: Design
    part: Part
    form: Form

    @classmethod
    async def of(cls, design: Design, study: ToxicityStudy, part: Part, role: FitRole = "final") -> "Fitter":
        return cls(design, part, await form_of(design.term_checks.totals, study, design.model, part, role))

    async def __call__(
        self, scaling: Scaling, role: FitRole, *, ridge: float = 0, lasso: float = 0, after: RegressionFit | None = None
    ) -> RegressionFit:
        """`after` is a fit of the first few terms."""
        terms, term_checks = scaling.inputs.terms, self.design.term_checks
        after = after if after and after.start.terms else None
        start = RegressionStart(
            model=self.design.model,
            part=self.part,
            role=role,
            screened=scaling.screened,
            terms=terms,
            ridge=ridge,
            lasso=lasso,
            after=after and after.start.name,
        )
        fit = self.design.begin(start, self.form, scaling, after.fit.coefficients if after else None)
        try:
            fit = await maximise(term_checks.totals, term_checks.all_training, start, fit)
        except NoMaximumError as error:
            raise self._explained(error, terms) from None
        return RegressionFit(start, self.form, scaling, fit, self.design.offset_of(start))

    def _explained(self, error: NoMaximumError, terms: tuple[str, ...]) -> FitError:
        if isinstance(error, WithheldError):
            return FitError(
                "Firth's correction needs the information matrix, and a site's share of it rests on too few patients. "
                "Use 'ridge' in place of 'firth'"
            )
        own = self.form.own
        names = ", ".join(f"'{terms[column - own]}'" for column in error.columns if column >= own) or "the predictors"
        if not isinstance(error, CollinearityError):
            return FitError(
                f"separation: for some or all patients the outcome follows exactly from {names}, so the coefficients "
                "are infinite. Remove that predictor, merge its rare levels, or add patients"
            )
        if isinstance(self.form, CoxForm) and len(error.columns) == 1:
            return FitError(
                f"{names} is the same for all patients of a site, and a Cox model compares patients only within a "
                "site. Remove it, or use a Weibull model"
            )
        return FitError(f"{names} are collinear: one follows from the others. Remove one")
