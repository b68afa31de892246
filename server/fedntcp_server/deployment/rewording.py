"""A release may describe a shipped model better. A study that was approved with the earlier words still runs."""

from fedntcp_common.io.wire import digest, encode
from fedntcp_common.models.published import PublishedSpec
from fedntcp_common.study.study_file import Study
from fedntcp_common.study.toxicity import ToxicityStudy

_WORDS = ("endpoint", "source", "evidence")


def is_reworded(study: Study, proposed: Study) -> bool:
    """Whether the two differ in nothing but the words that describe their published models."""
    if not (isinstance(study, ToxicityStudy) and isinstance(proposed, ToxicityStudy)):
        return False
    models = dict(study.models)
    for name, spec in study.models.items():
        if isinstance(spec, PublishedSpec) and isinstance(earlier := proposed.models.get(name), PublishedSpec):
            model = spec.model.model_copy(update={key: getattr(earlier.model, key) for key in _WORDS})
            models[name] = spec.model_copy(update={"model": model})
    return digest(encode(study.model_copy(update={"models": models}))) == proposed.fingerprint
