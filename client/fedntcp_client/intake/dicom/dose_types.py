"""What the numbers of a DICOM dose mean, and which of a plan's doses means what the study does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fedntcp_client.intake.dicom.headers import DoseHeader, PlanHeader
from fedntcp_common.dosimetry.features import ProtonDose
from fedntcp_common.dosimetry.problems import NotComputable

_CONVERTED = re.compile(
    r"(?i:eqd[ _-]?[2₂]|biologically (effective|equivalent)|(?<![\d.])2 ?gy[ _-]?equivalent|equivalent dose in 2 ?gy)"
    r"|^BED(?![a-zA-Z])|BED\W{0,2}(a/b|α/β)|(?<![a-zA-Z])BED(2|3|10)\b(?! ?Gy)"
)
"""BED elsewhere in a description is more often a tumour bed."""
_PHYSICAL_CODES = ("physical", "physical dose", "absorbed dose")
_ASK_FOR_PHYSICAL = 'ask for physical proton dose (proton_dose = "physical" in the study, or --proton-dose physical)'


@dataclass(frozen=True)
class ProtonRule:
    wanted: ProtonDose = "rbe"
    """The study's choice."""
    rbe: float | None = None
    """The site's word on what turns its proton doses of type PHYSICAL into Gy(RBE)."""


def preferred(doses: Sequence[DoseHeader], plans: Sequence[PlanHeader], protons: ProtonRule) -> list[DoseHeader]:
    """Of one plan's doses: those that can be used as they are, else those that can be converted, else all."""
    factors = {}
    for dose in doses:
        try:
            factors[dose] = factor_for(dose, plans, protons)
        except NotComputable:
            continue
    return [dose for dose, factor in factors.items() if factor == 1] or list(factors) or list(doses)


def factor_for(dose: DoseHeader, plans: Sequence[PlanHeader], protons: ProtonRule) -> float:
    """What to multiply the dose by. Raises NotComputable if it is not the kind of dose that the study means."""
    name, radiation = dose.file.name, {kind for plan in plans for kind in plan.radiation} or set(dose.radiation)
    if dose.converted or any(map(_CONVERTED.search, dose.descriptions)):
        raise NotComputable(f"{name} is described as a converted dose, such as EQD2 or BED. Export physical dose")
    coded = ", ".join(dose.coded_type)
    is_physical = dose.dose_type.startswith("PHYSICAL") or coded.casefold() in _PHYSICAL_CODES
    if not is_physical and dose.dose_type not in ("EFFECTIVE", ""):
        kind = f"{dose.dose_type} ({coded})" if coded else dose.dose_type
        raise NotComputable(f"{name} has the dose type {kind}, so it may not be physical dose. Export physical dose")
    if not radiation & {"protons", "ions"}:
        if dose.dose_type == "EFFECTIVE":
            raise NotComputable(
                f"{name} holds biologically effective dose, which may be EQD2 already. "
                "Export physical dose or, for protons and ions, the plan as well"
            )
        return 1.0
    if not dose.dose_type:
        raise NotComputable(f"{name} does not say whether it holds physical dose or Gy(RBE). Export it again")
    if protons.wanted == "physical":
        if is_physical and protons.rbe != 1:
            return 1.0
        raise NotComputable(
            f"{name} holds Gy(RBE), but physical dose was asked for, for protons and ions too. Export physical dose"
        )
    if not is_physical or protons.rbe == 1:
        return 1.0
    if protons.rbe and radiation == {"protons"}:
        return protons.rbe
    remedy = "give proton_rbe (1.1, or 1 if the planning system has applied it), " if radiation == {"protons"} else ""
    raise NotComputable(
        f"{name} holds the physical dose of protons or ions, which is lower than their dose in Gy(RBE). "
        f"Export the RBE-weighted dose, {remedy}or {_ASK_FOR_PHYSICAL}"
    )
