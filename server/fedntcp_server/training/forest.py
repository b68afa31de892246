"""Training kind "random_forest": scikit-learn's trees on bootstrap samples of the block centroids."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.forest import ForestEquation, ForestSpec
from fedntcp_common.protocol.requests.base import Part
from fedntcp_common.statistics.arrays import Floats
from fedntcp_common.variables.inputs import Inputs
from fedntcp_server.federation.centroids import Points
from fedntcp_server.federation.consortium import Consortium
from fedntcp_server.training.learners import LearnerTrainer
from fedntcp_server.training.predictors import training_points
from fedntcp_server.training.term_checks import term_checks_of
from fedntcp_server.training.trainer import Trainer, trainer_for

MIN_TREES = 10
DRAWS_PER_BLOCK = 3


@trainer_for.register
async def _random_forest(spec: ForestSpec, consortium: Consortium) -> Trainer:
    study = consortium.study
    term_checks = await term_checks_of(consortium, spec.inputs(study.all_variables))

    async def fit(part: Part, inputs: Inputs, chosen: int | None) -> list[Fitted]:
        # The inner folds share one forest's worth of trees. A tree cut short is a tree of that depth, so one forest
        # serves every candidate.
        trees = max(spec.trees // study.inner_folds, MIN_TREES) if chosen is None else spec.trees
        depths = spec.max_depth if chosen is None else [spec.max_depth[chosen]]
        points, scaling = training_points(consortium, part, inputs), await term_checks.scaling(part, inputs)
        centred = points.values - np.average(points.values, axis=0, weights=points.patients)
        between = np.average(centred**2, axis=0, weights=points.patients)
        forest = grow(points, np.sqrt(np.maximum(scaling.sds**2 - between, 0)), trees, max(depths), study.seed)
        return [Fitted(dose=inputs.dose, equation=forest.model_copy(update={"max_depth": depth})) for depth in depths]

    return LearnerTrainer(spec, consortium, [{"max_depth": depth} for depth in spec.max_depth], fit)


def grow(points: Points, spread: Floats, trees: int, max_depth: int, seed: int) -> ForestEquation:
    """Each tree sees a bootstrap sample of the points, scattered by `spread`: the deviation of patients in a block.

    Centroids alone lie closer to their outcome's mean than patients do, and would be parted by the first split.
    """
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    random = np.random.RandomState(seed)
    draws = random.choice(len(points.block), (trees, len(points.block)), p=points.patients / points.patients.sum())
    # For a 0/1 outcome, squared error splits exactly as Gini impurity does. With so few rows RandomForestClassifier
    # spends most of its time on bookkeeping, hence the plain loop.
    grower = DecisionTreeRegressor(max_depth=max_depth, max_features="sqrt", random_state=random)
    outcome, grown = points.outcome.astype(float), []
    with config_context(skip_parameter_validation=True, assume_finite=True):
        for rows in draws.repeat(DRAWS_PER_BLOCK, axis=1):
            scattered = points.values[rows] + spread * random.standard_normal((len(rows), len(spread)))
            grown.append(grower.fit(scattered.astype(np.float32), outcome[rows], check_input=False).tree_)

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, field).ravel() for tree in grown])

    sizes = [tree.node_count for tree in grown]
    roots = np.cumsum(sizes) - sizes
    own, left = np.arange(sum(sizes)), joined("children_left")
    children = np.where(left < 0, own, np.repeat(roots, sizes) + np.array([left, joined("children_right")]))
    links = np.column_stack([joined("feature").clip(0), *children]).astype(np.int32)
    return ForestEquation(
        predictors=points.terms,
        max_depth=max_depth,
        trees=trees,
        roots=roots,
        links=links,
        values=np.column_stack([joined("threshold"), joined("value")]),
    )
