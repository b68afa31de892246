"""Settings for choosing predictors by neighbourhood component analysis (NCA)."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from fedntcp_common.io.settings import Candidates, Settings


class NcaSettings(Settings):
    penalty: Candidates[PositiveFloat] = (0.003, 0.01, 0.03, 0.1, 0.3)
    """Lambda: what each squared weight costs, against the mean chance of a neighbour with the right outcome."""
    tolerance: float = Field(default=0.2, gt=0, lt=1)
    """A predictor is kept if its weight is at least this share of the largest."""
    folds: int = Field(default=10, ge=2, le=20)


def _as_table(value: Any) -> Any:
    return ({} if value else None) if isinstance(value, bool) else value


Nca = Annotated[NcaSettings | None, BeforeValidator(_as_table)]
"""`true` for the defaults, or a table."""
