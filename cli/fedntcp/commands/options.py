"""The options that steer how exports are read, which several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fedntcp_common.io.errors import InputError

Fractions = Annotated[
    int | None, typer.Option(metavar="N", help="The number of fractions of every patient who has no plan.")
]
Patients = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table that settles plans, fractions and ROIs by patient.")
]
Plan = Annotated[str, typer.Option(metavar="NAME", help="The plan to use, or its phases joined by +.")]
Roi = Annotated[list[str] | None, typer.Option(metavar="STRUCTURE=ROI", help="A structure's ROI name in this export.")]
Cgy = Annotated[bool, typer.Option("--cgy", help="NIfTI and NRRD doses are in cGy.")]
ProtonRbe = Annotated[
    float | None, typer.Option(metavar="1.1|1", help="What turns proton doses of type PHYSICAL into Gy(RBE).")
]


def roi_names(pairs: list[str] | None) -> dict[str, tuple[str, ...]]:
    names: dict[str, tuple[str, ...]] = {}
    for pair in pairs or ():
        structure, _, roi = (part.strip() for part in pair.partition("="))
        if not (structure and roi):
            raise InputError(f"--roi '{pair}': give the structure and its ROI, as in --roi 'Parotid_L=Parotid L new'.")
        names[structure] = (*names.get(structure, ()), roi)
    return names


def by_name(option: str, pairs: Iterable[str] | None) -> dict[str, str]:
    """From NAME=VALUE, or NAME alone."""
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in found:
            raise InputError(f"{option} {name or 'N'} is given twice. Give it once.")
        found[name] = value
    return found
