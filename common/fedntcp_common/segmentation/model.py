"""The settings of automatic contours: a network to train, a trained one, and its use in a study."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from fedntcp_common.dosimetry.organs import OF_A_PAIR, ORGANS, PAIRED, less_target
from fedntcp_common.dosimetry.roi_names import standard_name
from fedntcp_common.io.errors import suggest
from fedntcp_common.io.settings import AnyCase, Settings
from fedntcp_common.io.wire import Tensors, digest, encode

_OTHER_SIDE = {f"{stem}_{side}": f"{stem}_{other}" for stem in PAIRED for side, other in ("LR", "RL")}


def organs_of(structure: str) -> tuple[str, ...]:
    """The single organs that a structure is made or chosen from."""
    if parts := less_target(structure):
        return organs_of(parts[0])
    if structure in OF_A_PAIR:
        return tuple(f"{OF_A_PAIR[structure][0]}_{side}" for side in "LR")
    return (structure if structure in ORGANS else standard_name(structure) or structure,)


def _single_organs(names: tuple[str, ...]) -> tuple[str, ...]:
    organs = tuple(
        dict.fromkeys(organ for name in names for organ in ((name,) if less_target(name) else organs_of(name)))
    )
    for organ in organs:
        if organ not in ORGANS:
            raise ValueError(f"'{organ}' is not a known organ. {suggest(organ, [*ORGANS, *OF_A_PAIR])}")
        if _OTHER_SIDE.get(organ, organ) not in organs:
            raise ValueError(f"the network learns both sides together. Add '{_OTHER_SIDE[organ]}'")
    return organs


class Layout(Settings):
    """What the network sees and draws."""

    organs: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
        Field(min_length=1, max_length=len(ORGANS)),
        AfterValidator(_single_organs),
    ]
    voxel_mm: float = Field(default=3.0, ge=1.5, le=8)
    box_mm: float = Field(default=240.0, ge=100, le=400)
    """The side of a cube that holds all the organs."""
    channels: Literal[8, 16, 24, 32, 48, 64] = 16

    @property
    def mirrored(self) -> list[int]:
        """Which organ each one becomes when left and right are swapped."""
        return [self.organs.index(_OTHER_SIDE.get(organ, organ)) for organ in self.organs]


class SegmentationSpec(Layout):
    """The `[segmentation]` table of a study."""

    rounds: int = Field(default=180, ge=1, le=2000)
    """Each shows the network one patch of every training patient."""
    learning_rate: float = Field(default=0.002, gt=0, le=1)

    @property
    def layout(self) -> Layout:
        return Layout(**{name: getattr(self, name) for name in Layout.model_fields})


class Segmenter(Settings):
    """A trained network, as its `model.toml` holds it."""

    format: Literal[1] = 1
    kind: Literal["segmentation"] = "segmentation"
    title: str
    source: str
    training_sites: tuple[str, ...]
    layout: Layout
    plausible_cc: dict[str, tuple[PositiveFloat, PositiveFloat]]
    """For each organ, from the spread of the training contours' volumes."""
    weights: Tensors

    @model_validator(mode="after")
    def _bounds_every_organ(self) -> Self:
        if set(self.plausible_cc) != set(self.layout.organs):
            raise ValueError("'plausible_cc' needs a range for each of the layout's organs, and no other")
        return self

    @cached_property
    def digest(self) -> str:
        return digest(encode(self))


class Contouring(Settings):
    """The `[contours]` table of a study. A saved model carries the one that it was trained with."""

    use: Annotated[Literal["fill", "replace"], AnyCase] = "fill"
    model: Segmenter
    """The study holds the network itself, so its fingerprint covers every weight."""

    def describe(self) -> str:
        which = "in place of all the site's own" if self.use == "replace" else "where a patient has none"
        return f"{', '.join(self.model.layout.organs)} by the network '{self.model.title}', {which}"
