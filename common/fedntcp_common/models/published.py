"""Models that exist before the study: shipped with fedntcp, written by a user, or saved by another study."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat, ValidationInfo, field_validator

from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.words import quoted
from fedntcp_common.models.base import ModelSpec
from fedntcp_common.models.model_file import ModelFile, read_model
from fedntcp_common.models.parametric import WeibullEquation
from fedntcp_common.variables.declarations import Variable
from fedntcp_common.variables.inputs import Inputs

CATALOGUE = Path(__file__).with_name("catalogue")


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CATALOGUE.glob("*.toml"))}


def find_model(name: str, folder: Path) -> ModelFile:
    """`name` is a path from `folder`, or the name of a shipped model."""
    shipped = shipped_models()
    if (folder / name).exists():
        return read_model(folder / name)
    if name in shipped:
        return read_model(shipped[name])
    raise InputError(f"'{name}' is neither a model's file or folder nor a shipped model. {suggest(name, shipped)}")


class PublishedSpec(ModelSpec):
    kind: Literal["published"]
    horizon_months: PositiveFloat | None = None
    """Replaces that of a time-to-event model."""
    model: ModelFile
    """The study holds the model itself, so its fingerprint covers every coefficient."""

    @field_validator("model", mode="before")
    @classmethod
    def _read(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and info.context and "file" in info.context:
            value = find_model(value, info.context["file"].parent)
        if isinstance(value, ModelFile) and (horizon_months := info.data.get("horizon_months")):
            if not isinstance(value.equation, WeibullEquation):
                raise ValueError("only a Weibull model has a horizon. Remove 'horizon_months'")
            return value.model_copy(
                update={"equation": value.equation.model_copy(update={"horizon_months": horizon_months})}
            )
        return value

    @property
    def learns(self) -> bool:
        return self.recalibrate is not None

    @property
    def is_checked(self) -> bool:
        """An updated network is scored in pieces, a round for each fold, and those are not checked."""
        return not (self.learns and self.model.inputs().maps)

    @property
    def inner_splits(self) -> int:
        return 0

    def method(self) -> Iterator[str]:
        yield f"An existing model, {quoted(self.model.title)}, whose parameters were not refitted."
        yield f"Its source: {self.model.source}"

    def inputs(self, variables: Mapping[str, Variable]) -> Inputs:
        return self.model.inputs()

    def requests_per_fit(self, terms: int, inner_folds: int) -> Counter[str]:
        return Counter()
