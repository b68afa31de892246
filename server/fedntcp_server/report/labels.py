"""Variables, terms and the outcome under the names that a paper gives them."""

from functools import lru_cache

from fedntcp_common.dosimetry.features import Feature, Metric, parse_feature
from fedntcp_common.dosimetry.organs import PAIRED, UNPAIRED, less_target
from fedntcp_common.variables.declarations import DoseConvention, Variable, predictor
from fedntcp_common.variables.terms import parse_term
from fedntcp_server.report.wording import DOSES, capitalised
from fedntcp_server.results import Results

_ORGANS = {
    "Glnd_Submand": "submandibular gland",
    "Glnd_Thyroid": "thyroid",
    "Bone_Mandible": "mandible",
    "Cavity_Oral": "oral cavity",
    "External": "body",
    "SpinalCord": "spinal cord",
    "Musc_Constrict_S": "superior constrictor",
    "Musc_Constrict_M": "middle constrictor",
    "Musc_Constrict_I": "inferior constrictor",
}
"""Other organs are their TG-263 name in lower case."""
_SIDES = {
    "_L": "left {}",
    "_R": "right {}",
    "_Ipsi": "ipsilateral {}",
    "_Contra": "contralateral {}",
    "_Each": "each {}",
    "s": "both {}s",
}
_METRICS = {
    "volume": "volume",
    "mean": "mean dose",
    "min": "minimum dose",
    "max": "maximum dose",
    "dose_at_percent": "dose to {level:g}%",
    "dose_at_cc": "dose to {level:g} cc",
    "percent_at_dose": "volume receiving {level:g} Gy",
    "cc_at_dose": "volume receiving {level:g} Gy",
    "geud": "gEUD (a = {level:g})",
    "cluster": "largest cluster above {level:g} Gy (connectivity {connectivity})",
}
_TRANSFORMS = {"sqrt": "square root of {}", "log": "log of {}", "log1p": "log of (1 + {})", "square": "square of {}"}


@lru_cache(maxsize=4096)
def feature_of(name: str) -> Feature | None:
    """None for a clinical variable, even one that resembles a dose metric."""
    return parse_feature(name) if predictor(name, "eqd2").dose else None


def cluster_of(name: str) -> Feature | None:
    feature = feature_of(name)
    return feature if feature and feature.metric.kind == "cluster" else None


def structure_label(structure: str) -> str:
    """'left parotid'. A structure that is not a known organ keeps its name."""
    if parts := less_target(structure):
        return f"{structure_label(parts[0])} minus {parts[1]}"
    for ending, form in _SIDES.items():
        if structure.endswith(ending) and (stem := structure.removesuffix(ending)) in PAIRED:
            return form.format(_ORGANS.get(stem, stem.lower()))
    return _ORGANS.get(structure, structure.lower() if structure in UNPAIRED else structure)


def _metric_label(metric: Metric) -> str:
    form = _METRICS.get(metric.kind)
    return form.format(level=metric.level, connectivity=metric.connectivity) if form else metric.name


class Labels:
    """Those of the study file come first. All are as they stand inside a sentence, except a `heading`."""

    def __init__(self, results: Results) -> None:
        self.variables = results.settings.variables
        endpoint = results.settings.outcome
        self.outcome: str = getattr(endpoint, "label", None) or (
            self.name(endpoint) if isinstance(endpoint, str) else results.outcome
        )

    def declared(self, name: str) -> Variable:
        return self.variables.get(name) or Variable()

    def name(self, name: str) -> str:
        if label := self.declared(name).label:
            return label
        if feature := feature_of(name):
            return f"{_metric_label(feature.metric)}, {structure_label(feature.structure)}"
        return name.replace("_", " ")

    def unit(self, name: str) -> str | None:
        feature = feature_of(name)
        return feature.metric.unit if feature else self.declared(name).unit

    def heading(self, name: str, dose: DoseConvention | None = None) -> str:
        """'Mean dose, left parotid, Gy (EQD2)'."""
        text = capitalised(", ".join(filter(None, (self.name(name), self.unit(name)))))
        feature = feature_of(name)
        return f"{text} ({DOSES[dose]})" if dose and feature and feature.metric.depends_on_dose else text

    def level(self, name: str, level: str) -> str:
        return self.declared(name).level_labels.get(level, level)

    def term(self, text: str) -> str:
        term = parse_term(text)
        name = self.name(term.name)
        if term.transform:
            return _TRANSFORMS[term.transform].format(name)
        if term.at_least is not None:
            return f"{name} ≥ {term.at_least:g} {self.unit(term.name) or ''}".strip()
        return name if term.level is None else f"{name}: {self.level(term.name, term.level)}"
