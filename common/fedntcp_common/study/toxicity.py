"""A toxicity study: what is modelled, how it is validated, and the fingerprint that sites approve."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from fedntcp_common.dosimetry.features import FeatureDefinition
from fedntcp_common.io.errors import InputError, suggest
from fedntcp_common.io.settings import AnyCase, Name, Settings
from fedntcp_common.io.wire import digest, encode
from fedntcp_common.models.kinds import Specs
from fedntcp_common.models.model_file import ModelFile, read_segmenter
from fedntcp_common.models.offset import Offset
from fedntcp_common.models.published import PublishedSpec, as_offset, find_model
from fedntcp_common.models.regression import RegressionSpec
from fedntcp_common.outcomes.endpoint import Endpoint, as_endpoint, describe_outcome
from fedntcp_common.segmentation.model import Contouring, organs_of
from fedntcp_common.statistics.links import logit
from fedntcp_common.study.eligibility import MAX_CRITERIA, parse_criterion
from fedntcp_common.study.needs import DataNeeds
from fedntcp_common.study.privacy import StudyPrivacy
from fedntcp_common.study.site_groups import asked_as, check_groups
from fedntcp_common.variables.declarations import DoseConvention, Predictor, Variable
from fedntcp_common.variables.imputation import Encoding, imputable
from fedntcp_common.variables.inputs import DistinctNames, Inputs
from fedntcp_common.variables.terms import expand_all, factors_of, parse_term

MAX_MODELS = 50
MAX_IMPUTED_TERMS = 300
MAX_TERMS = 5000
"""Of one model, once wildcards and levels are written out."""

_KINDS = {
    "binary": "For 'cox' and 'weibull' it needs a time, an event and a horizon, and for 'ordinal', ordinal = true",
    "ordinal": "It needs an outcome with a time, an event and a horizon",
    "time to event": "It would count censored patients as free of the event. Use 'cox', 'weibull' or 'published'",
}

AnySpec = Annotated[Specs | PublishedSpec, Field(discriminator="kind")]


class CrossValidation(Settings):
    folds: int = Field(default=5, ge=2, le=20)
    repeats: int = Field(default=1, ge=1, le=100)


class ToxicityStudy(Settings):
    format: Literal[1] = 1
    name: Name
    outcome: str | Endpoint
    include: tuple[str, ...] = Field(default=(), max_length=MAX_CRITERIA, exclude_if=lambda criteria: not criteria)
    models: dict[Name, AnySpec] = Field(default_factory=dict, max_length=MAX_MODELS)
    """Without any, the study is a survey."""
    segmentation: None = None
    """A file that has this table holds a `SegmentationStudy`."""
    contours: Contouring | None = None
    external_sites: tuple[Name, ...] = ()
    site_groups: dict[Name, tuple[Name, ...]] = Field(default_factory=dict, exclude_if=lambda groups: not groups)
    leave_one_site_out: bool = False
    cross_validation: CrossValidation | None = None
    inner_folds: int = Field(default=5, ge=2, le=10)
    """For tuning and calibration inside each training set."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    threshold: float = Field(default=0.5, gt=0, lt=1)
    design: Literal["cohort", "case-control"] = "cohort"
    prevalence: float | None = Field(default=None, gt=0, lt=1)
    subgroups: DistinctNames = ()
    describe: DistinctNames = ()
    """Variables for the cohort table, beyond the models' own."""
    missing: Annotated[Literal["exclude", "impute"], AnyCase] = Field(
        default="exclude", exclude_if=lambda missing: missing == "exclude"
    )
    imputations: int = Field(default=20, ge=5, le=100, exclude_if=lambda count: count == 20)
    variables: dict[str, Variable] = Field(default_factory=dict)
    features: FeatureDefinition = Field(default_factory=FeatureDefinition)
    privacy: StudyPrivacy = Field(default_factory=StudyPrivacy)

    @cached_property
    def fingerprint(self) -> str:
        """Covers every setting, defaults included, and nothing of the file's layout or comments."""
        return digest(encode(self))

    @cached_property
    def all_variables(self) -> dict[str, Variable]:
        """The study's declarations, over those that its published models bring."""
        declared: dict[str, Variable] = {}
        for _, model in self._existing_models():
            declared |= model.variables
        return declared | self.variables

    @cached_property
    def inputs(self) -> tuple[Inputs, ...]:
        """Every term that the study can ask a site about."""
        variables = self.all_variables
        used = [*self._model_inputs, Inputs(terms=expand_all(self.describe + self.subgroups, variables), dose="eqd2")]
        untransformed = [
            inputs.only(expand_all((own.name for own in factors_of(inputs.terms)), variables)) for inputs in used
        ]
        factors = [
            inputs.only(own.linear.text for own in factors_of(composite))
            for inputs in used
            if (composite := [term for term in inputs.terms if parse_term(term).is_composite])
        ]
        return (*used, *untransformed, *factors)

    @cached_property
    def _model_inputs(self) -> tuple[Inputs, ...]:
        each = ((spec.inputs(self.all_variables), *spec.fixed_inputs()) for spec in self.models.values())
        return tuple(side for own in each for inputs in own for side in inputs.sides())

    @cached_property
    def centroid_inputs(self) -> tuple[Inputs, ...]:
        """The columns of the one centroid that each block has; none where no model needs them."""
        terms: dict[DoseConvention, dict[str, None]] = {}
        for spec in self.models.values():
            for side in spec.inputs(self.all_variables).sides() if spec.needs_centroids else ():
                terms.setdefault(side.dose, {}).update(dict.fromkeys(side.terms))
        return tuple(Inputs(terms=tuple(own), dose=dose) for dose, own in terms.items())

    @cached_property
    def needs(self) -> DataNeeds:
        """One cohort serves all models, so that they are compared on the same patients."""
        predictors = _predictors(self.inputs)
        sides = self._model_inputs
        optional = frozenset(predictors).difference(_predictors(sides))
        terms = tuple(
            tuple({own.linear.text: own.predictor(side.dose) for own in factors_of(side.terms)}.items())
            for side in sides
        )
        maps = tuple(dict.fromkeys(inputs.maps for inputs in self.inputs if inputs.maps))
        return DataNeeds(
            self.outcome,
            predictors,
            self.all_variables,
            self.features,
            maps,
            self.contours,
            optional=optional,
            model_terms=terms,
            dvhs=tuple(dict.fromkeys(own for spec in self.models.values() for own in spec.whole_dvhs())),
            include=tuple(parse_criterion(text, self.all_variables) for text in self.include),
            is_survey=not self.models,
            imputed=imputable(_predictors(sides)) if self.missing == "impute" else (),
        )

    @cached_property
    def endpoint(self) -> Endpoint:
        return as_endpoint(self.outcome)

    @cached_property
    def encoding(self) -> Encoding:
        """Of the predictors that are imputed, or that help to impute the others."""
        return Encoding.of(self.needs.imputed, self.inputs, self.all_variables)

    @property
    def outcome_in_words(self) -> str:
        return describe_outcome(self.outcome, self.all_variables)

    @property
    def learns(self) -> bool:
        return any(spec.learns for spec in self.models.values())

    @property
    def folding(self) -> CrossValidation | None:
        """The cross-validation that runs. A study that asks for no validation at all gets five folds."""
        if not self.learns:
            return None
        unvalidated = not (self.external_sites or self.leave_one_site_out)
        return self.cross_validation or (CrossValidation() if unvalidated else None)

    @property
    def threshold_logit(self) -> float:
        """A little below the threshold's, so that a risk equal to it is positive whatever the rounding."""
        return float(logit(self.threshold)) - 1e-11

    def trains_at(self, site: str) -> bool:
        return self.learns and asked_as(site, self.site_groups) not in self.external_sites

    def _published(self) -> list[tuple[str, PublishedSpec]]:
        return [(name, spec) for name, spec in self.models.items() if isinstance(spec, PublishedSpec)]

    def _existing_models(self) -> list[tuple[str, ModelFile | Offset]]:
        offsets = ((name, spec.offset) for name, spec in self.models.items() if isinstance(spec, RegressionSpec))
        return [
            *((name, spec.model) for name, spec in self._published()),
            *((name, own) for name, own in offsets if own),
        ]

    @field_validator("models", mode="before")
    @classmethod
    def _read_the_offsets(cls, models: Any, info: ValidationInfo) -> Any:
        """An offset is named as a published model is, or by the name of such a model in the study."""
        if not (isinstance(models, dict) and info.context and "file" in info.context):
            return models
        tables = {name: table for name, table in models.items() if isinstance(table, dict)}
        for name, table in tables.items():
            if isinstance(source := table.get("offset"), str):
                try:
                    if source in tables and not isinstance(source := tables[source].get("model"), str):
                        raise ValueError("that model is fitted in this study. Name a published model")
                    offset = as_offset(find_model(source, info.context["file"].parent))
                except (ValueError, InputError) as error:
                    raise ValueError(f"the offset of '{name}': {error}") from None
                models = models | {name: table | {"offset": offset}}
        return models

    @field_validator("describe", "subgroups")
    @classmethod
    def _are_single_variables(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in (name for name in names if parse_term(name).is_composite):
            raise ValueError(f"'{name}' is a spline or an interaction, which only a model can use. List its variables")
        return names

    @field_validator("contours", mode="before")
    @classmethod
    def _read_the_network(cls, table: Any, info: ValidationInfo) -> Any:
        if isinstance(table, dict) and isinstance(table.get("model"), str) and "file" in (info.context or {}):
            assert info.context
            return table | {"model": read_segmenter(info.context["file"].parent / Path(table["model"]).expanduser())}
        return table

    @model_validator(mode="after")
    def _says_who_is_studied(self) -> Self:
        if not self.outcome:
            raise ValueError("the key 'outcome' is missing. Add it")
        check_groups(self.site_groups, self.external_sites, self.models)
        for text in self.include:
            try:
                name = parse_criterion(text, self.all_variables).name
            except ValueError as error:
                raise ValueError(f"include: {error}") from None
            if name in self.endpoint.columns:
                raise ValueError(f"include: '{name}' is part of the outcome, so it would bias the cohort. Remove it")
            if re.sub(r"[\W_]", "", name).casefold() == "patientid":
                raise ValueError("include: a study cannot name patients. Remove that criterion")
        return self

    @model_validator(mode="after")
    def _models_fit_the_outcome(self) -> Self:
        endpoint, variables = self.endpoint, self.all_variables
        endpoint.check(variables)
        if self.design == "case-control" and endpoint.family != "binary":
            raise ValueError("design: a case-control study needs a yes/no outcome")
        for name, spec in self.models.items():
            if endpoint.family not in spec.families:
                raise ValueError(
                    f"models.{name}: kind '{spec.kind}' does not fit this outcome. {_KINDS[endpoint.family]}"
                )
            if spec.recalibrate == "closed test":
                if not isinstance(spec, PublishedSpec):
                    raise ValueError(
                        f"models.{name}.recalibrate: the closed test is for a published model. Use 'platt'"
                    )
                if endpoint.horizon or self.design == "case-control":
                    raise ValueError(
                        f"models.{name}.recalibrate: the closed test needs a cohort with a yes/no or ordinal outcome. "
                        "Use 'intercept' or 'platt'"
                    )
        for name, spec in self._published():
            try:
                self.models[name] = spec.for_endpoint(endpoint, variables)
            except ValueError as error:
                raise ValueError(f"models.{name}: {error}") from None
        return self

    @model_validator(mode="after")
    def _contours_are_used(self) -> Self:
        if self.contours:
            drawn = self.contours.model.layout.organs
            if not any(organ in drawn for structure in self.needs.structures for organ in organs_of(structure)):
                raise ValueError(f"contours: its network draws {', '.join(drawn)}, and the study measures none of them")
        for name, spec in self._published():
            own, used = spec.model.contours, self.contours
            if (
                own
                and own.use == "replace"
                and not (used and (used.use, used.model.digest) == (own.use, own.model.digest))
            ):
                raise ValueError(
                    f"models.{name}: it was trained on automatic contours alone. Add a [contours] table with "
                    'use = "replace", and this model\'s folder as its model'
                )
        return self

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.prevalence is not None and self.design != "case-control":
            raise ValueError("'prevalence' is for a case-control study. Add design = \"case-control\", or remove it")
        for name, count in Counter(name.casefold() for name in self.models).items():
            if count > 1:
                raise ValueError(f"two models are named '{name}' but for letter case. Rename one")
        endpoint = self.endpoint
        for name, spec in self.models.items():
            try:
                terms = spec.inputs(self.all_variables).terms
            except ValueError as error:
                raise ValueError(f"models.{name}.predictors: {error}") from None
            if len(terms) > MAX_TERMS:
                raise ValueError(
                    f"models.{name}.predictors: with wildcards and levels they give {len(terms):,} terms, "
                    f"and the limit is {MAX_TERMS:,}. Remove some"
                )
            for column in {own.name for own in factors_of(terms)}.intersection(endpoint.columns):
                raise ValueError(f"models.{name}.predictors: '{column}' is part of the outcome. Remove it")
            if "intercept" in terms:
                raise ValueError(f"models.{name}.predictors: 'intercept' names the model's constant. Rename the column")
            if spec.recalibrate == "isotonic" and not isinstance(spec, PublishedSpec):
                raise ValueError(
                    f"models.{name}.recalibrate: isotonic recalibration needs a fixed model. Use 'platt', or save "
                    'the model and recalibrate it in a second study, as kind = "published"'
                )
        if self.encoding.width > MAX_IMPUTED_TERMS:
            raise ValueError(
                f"missing: imputation takes up to {MAX_IMPUTED_TERMS} terms. Remove predictors, or this key"
            )
        used = [*(own.name for own in (*self.needs.predictors, *self.needs.criteria_predictors)), *endpoint.columns]
        for name in self.variables:
            if name not in used:  # a typing error here would silently drop the variable's range and levels
                raise ValueError(
                    f"variables.{name}: nothing in the study uses it. Remove it, or list it under 'describe'. "
                    f"{suggest(name, used)}"
                )
        return self

    @model_validator(mode="after")
    def _published_models_fit_the_study(self) -> Self:
        for name, model in self._existing_models():
            if model.features not in (None, self.features):
                raise ValueError(
                    f"models.{name}: its feature definitions ({model.features}) differ from the study's "
                    f"({self.features}). Give the study's [features] the same values"
                )
            for variable, own in model.variables.items():
                used = self.all_variables[variable]
                if set(own.levels or ()) != set(used.levels or ()) or own.unit not in (None, used.unit):
                    raise ValueError(
                        f"models.{name}: it declares '{variable}' with other levels or another unit than the study "
                        "or another model does. Make them the same, or rename the variable in one"
                    )
        return self


def _predictors(inputs: Iterable[Inputs]) -> tuple[Predictor, ...]:
    return tuple(dict.fromkeys(predictor for own in inputs for predictor in own.predictors))
