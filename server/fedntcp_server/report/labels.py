"""Variables, terms and the outcome under the names that a paper gives them."""

from functools import lru_cache

from fedntcp_common.dosimetry.features import Feature, Metric, parse_feature
from fedntcp_common.dosimetry.organs import PAIRED, UNPAIRED, less_target
from fedntcp_common.outcomes.endpoint import Endpoint, as_endpoint
from fedntcp_common.outcomes.time_units import time_in_words
from fedntcp_common.variables.declarations import DoseConvention, Variable, predictor
from fedntcp_common.variables.terms import Term, parse_term
from fedntcp_server.report.wording import DOSES, MEASURES, capitalised, share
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
    "geud": "gEUD (a = {level:.3g})",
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
        self._endpoint = endpoint = as_endpoint(results.settings.outcome or results.outcome)
        self.event = endpoint.label or self.name(endpoint.event or endpoint.column or "the outcome")
        self.horizon = endpoint.horizon and time_in_words(endpoint.horizon, endpoint.time_unit(self.variables))
        """'3 years', for a time to event."""
        self.outcome = self.event
        """What is counted as an event."""
        self.auc = "AUC"
        """With the horizon or the grade that it is for."""
        if self.horizon:
            self.outcome += "" if self.horizon in self.event else f" by {self.horizon}"
            self.auc += f" at {self.horizon}"
        elif endpoint.ordinal:
            worse = f"{self.grade(endpoint.verdict_grade(self.variables))} or worse"
            self.outcome, self.auc = f"{self.event}, {worse}", f"AUC for {worse}"
        elif not endpoint.label and endpoint != Endpoint(column=endpoint.visits[0]):
            self.outcome = results.outcome

    def grade(self, grade: int) -> str:
        """'grade 2', or the name of its level."""
        visits = self._endpoint.visits
        name = self.level(visits[0], self._endpoint.grade_name(grade, self.variables)) if visits else str(grade)
        return f"grade {name}" if name[0].isdigit() else name

    def events(self, count: int, patients: int) -> str:
        """Of a time to event, a percentage would count the censored patients as free of it."""
        return f"{count:,}" if self.horizon else share(count, patients)

    def measure(self, name: str) -> str:
        return self.auc if self.horizon and name == "auc" else MEASURES[name]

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
        if not feature:
            return self.declared(name).unit
        return "whole organ" if feature.metric.unit == "fraction" else feature.metric.unit  # not a dose's fraction

    def heading(self, name: str, dose: DoseConvention | None = None) -> str:
        """'Mean dose, left parotid, Gy (EQD2)'."""
        unit = "share of the organ" if cluster_of(name) else self.unit(name)
        text = capitalised(", ".join(filter(None, (self.name(name), unit))))
        feature = feature_of(name)
        return f"{text} ({DOSES[dose]})" if dose and feature and feature.metric.depends_on_dose else text

    def level(self, name: str, level: str) -> str:
        return self.declared(name).level_labels.get(level, level)

    def term(self, text: str) -> str:
        return " × ".join(map(self._factor, parse_term(text).factors))

    def _factor(self, term: Term) -> str:
        name = self.name(term.name)
        if term.at_least is not None:
            return f"{name} ≥ {term.at_least:g} {self.unit(term.name) or ''}".strip()
        if term.level is not None:
            return f"{name}: {self.level(term.name, term.level)}"
        name = _TRANSFORMS[term.transform].format(name) if term.transform else name
        if term.column:
            return f"{name} (non-linear term {term.column})"
        return f"{name} (spline with {term.knot_count} knots)" if term.knot_count else name
