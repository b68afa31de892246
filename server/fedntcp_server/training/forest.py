"""Training kind "random_forest": scikit-learn's trees on bootstrap samples of the block centroids."""

import numpy as np

from fedntcp_common.models.base import Inputs
from fedntcp_common.models.fitted import Fitted
from fedntcp_common.models.forest import ForestEquation, ForestSpec
from fedntcp_common.protocol.request import Part
from fedntcp_server.centroids import Points
from fedntcp_server.consortium import Consortium
from fedntcp_server.training.learners import LearnerTrainer
from fedntcp_server.training.predictors import training_points
from fedntcp_server.training.trainer import Trainer, trainer_for

MIN_TREES = 10


@trainer_for.register
async def _random_forest(spec: ForestSpec, consortium: Consortium) -> Trainer:
    study = consortium.study

    async def fit(part: Part, inputs: Inputs, chosen: int | None) -> list[Fitted]:
        # The inner folds share one forest's worth of trees. A tree cut short is a tree of that depth, so one forest
        # serves every candidate.
        trees = max(spec.trees // study.inner_folds, MIN_TREES) if chosen is None else spec.trees
        depths = spec.max_depth if chosen is None else [spec.max_depth[chosen]]
        forest = grow(training_points(consortium, part, inputs), trees, max(depths), study.seed)
        return [Fitted(dose=inputs.dose, equation=forest.model_copy(update={"max_depth": depth})) for depth in depths]

    return LearnerTrainer(spec, consortium, [{"max_depth": depth} for depth in spec.max_depth], fit)


def grow(points: Points, trees: int, max_depth: int, seed: int) -> ForestEquation:
    """RandomForestClassifier spends four fifths of its time on bookkeeping with so few rows, hence the plain loop."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    random = np.random.RandomState(seed)
    blocks, block = np.unique(points.block, return_inverse=True)
    draws = random.multinomial(len(blocks), np.full(len(blocks), 1 / len(blocks)), trees)
    values, outcome = points.values.astype(np.float32), points.outcome.astype(float)
    # For a 0/1 outcome, squared error splits exactly as Gini impurity does.
    grower = DecisionTreeRegressor(max_depth=max_depth, max_features="sqrt", random_state=random)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        grown = [
            grower.fit(values, outcome, weights, check_input=False).tree_
            for weights in (draws[:, block] * points.patients).astype(float)
        ]

    def joined(field: str) -> np.ndarray:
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
