"""The variables and models that an answer was about, by the names that a reader knows."""

from collections.abc import Iterable

from fedntcp_common.dosimetry.features import parse_feature
from fedntcp_common.io.cluster_runs import with_cluster_runs
from fedntcp_common.io.messages import listed_briefly
from fedntcp_common.protocol.requests.scoring import NAME_LENGTH
from fedntcp_common.protocol.rounds import Topic
from fedntcp_common.study.study_file import Study
from fedntcp_common.variables.declarations import predictor
from fedntcp_common.variables.terms import EACH_GLAND, factors_of, levels_of

_MOST_NAMED = 4
"""Of models, and of dose metrics. More are counted."""


class Names:
    def __init__(self, study: Study | None) -> None:
        self._variables = study.needs.variables if study else {}
        models = study.models if study and study.segmentation is None else {}
        self._inputs = {name: spec.inputs(self._variables) for name, spec in models.items()}
        self._all = {own.name for own in study.needs.predictors} if study else set()
        self._model_of_scores: dict[str, str] = {}

    def learn(self, topic: Topic) -> None:
        """The request that makes a site work out some risks names their model. Later ones name only the risks."""
        if topic.model:
            self._model_of_scores |= dict.fromkeys(topic.scores, topic.model)

    def variable(self, name: str) -> str:
        """The label comes from the coordinator, so the name that the site knows stays beside it."""
        label = self._variables[name].label if name in self._variables else None
        return f"{label} ({name})" if label else name

    def levels(self, topic: Topic) -> tuple[str, ...]:
        return levels_of(topic.terms[0], self._variables) if len(topic.terms) == 1 else ()

    def variables(self, names: Iterable[str], *, briefly: bool = False) -> list[str]:
        """The clinical variables, and then the dose metrics of each organ."""
        clinical, metrics = [], dict[str, list[str]]()
        for name in dict.fromkeys(names):
            for own in dict.fromkeys(name.replace(EACH_GLAND, f"_{side}.") for side in "LR"):
                if predictor(own, "eqd2").dose and (feature := parse_feature(own)):
                    metrics.setdefault(feature.structure, []).append(own)
                else:
                    clinical.append(self.variable(own))
        if briefly and sum(map(len, metrics.values())) > _MOST_NAMED:
            return [*clinical, f"dose to {', '.join(metrics)}"]
        runs = {organ: with_cluster_runs(dict.fromkeys(own)) for organ, own in metrics.items()}
        doses = (f"dose to {organ} ({', '.join(run[len(organ) + 1 :] for run in own)})" for organ, own in runs.items())
        return [*clinical, *doses]

    def about(self, topics: Iterable[Topic]) -> str:
        terms: dict[str, None] = {}
        models: dict[str, None] = {}
        for topic in topics:
            terms |= dict.fromkeys(topic.terms + topic.model_terms)
            of_scores = (self._model_of_scores.get(name[:NAME_LENGTH], "") for name in topic.scores)
            models |= dict.fromkeys(filter(None, (topic.model, *of_scores)))
        if len(models) > _MOST_NAMED:
            return "; ".join(filter(None, [self._of_terms(terms), f"{len(models)} models"]))
        inputs = [self._inputs[model] for model in models if model in self._inputs]
        terms |= dict.fromkeys(term for own in inputs for term in own.terms)
        text = ", ".join(filter(None, [self._of_terms(terms), "dose maps" if any(own.maps for own in inputs) else ""]))
        named = f"{'model' if len(models) == 1 else 'models'} {', '.join(map(repr, models))}"
        return f"{text}, in {named}".removeprefix(", in ") if models else text

    def _of_terms(self, terms: Iterable[str]) -> str:
        names = dict.fromkeys(factor.name for factor in factors_of(terms))
        if len(names) > _MOST_NAMED and self._all and names.keys() >= self._all:
            return "all variables"
        return listed_briefly(self.variables(names, briefly=True))
