"""Growing the XGBoost trees."""

from typing import TYPE_CHECKING, Any

import numpy as np

from travel_dagster.rank.config import RankerConfig
from travel_dagster.rank.softmax import compute_softmax_loss
from travel_dagster.rank.training_set import MAX_BINS, TrainingSet

if TYPE_CHECKING:
    from xgboost import Booster, DMatrix

EARLY_STOPPING_ROUNDS = 10
VALIDATION_INTERVAL = 5
"""In rounds. Scoring the validation set costs as much as growing a tree."""
SHALLOW_DEPTH, SHALLOW_ROUNDS, DEEP_DEPTH = 3, 15, 6
"""Where `depth` is not set, the trees after the first `SHALLOW_ROUNDS` are deep."""
CALENDAR_FEATURES = ("model_age", "month", "listed_for")
"""Only the blend gets these: trees would memorise past sales, which misleads an old release."""
OBJECTIVE_PARAMETERS: dict[str, dict[str, Any]] = {
    "softmax": {},
    "binary": {"objective": "binary:logistic", "eval_metric": "logloss", "base_score": 0.5},
    "lambdamart": {"objective": "rank:ndcg", "ndcg_exp_gain": False, "eval_metric": "ndcg@10"},
}


def fit_trees(training: TrainingSet, validation: TrainingSet, seed: int) -> "Booster | None":
    """Return as many trees as give the lowest loss on `validation`, or None if none help."""
    from xgboost import Booster

    config = training.config
    matrices = training.build_matrix(for_training=True), validation.build_matrix(for_training=False)
    booster = Booster(_build_parameters(config, seed), matrices)
    is_usable = np.array([name not in CALENDAR_FEATURES for name in training.samples.names])
    if training.blend and is_usable.any():
        # Each tree samples exactly the usable columns. A random subset would make every added
        # feature change all trees, and so add noise to the comparison that judges it.
        matrices[0].set_info(feature_weights=np.maximum(is_usable, 1e-9))
        booster.set_param({"colsample_bytree": min(1, (is_usable.sum() + 0.25) / len(is_usable))})

    def compute_gradients(scores: np.ndarray, _: "DMatrix") -> tuple[np.ndarray, np.ndarray]:
        return compute_softmax_loss(training.samples.offsets, scores, training.targets)[1:]

    objective = compute_gradients if config.objective == "softmax" else None
    initial_losses = _compute_losses(booster, validation, matrices[1])
    best_losses = initial_losses if training.blend else np.array([np.inf])
    best_round = 0
    for round_count in range(1, config.trees + 1):
        booster.update(matrices[0], round_count - 1, objective)
        if round_count == SHALLOW_ROUNDS and not config.depth:
            booster.set_param({"max_depth": DEEP_DEPTH})
        if round_count % VALIDATION_INTERVAL and round_count < config.trees:
            continue
        losses = _compute_losses(booster, validation, matrices[1])
        if losses.sum() < best_losses.sum():
            best_losses, best_round = losses, round_count
        elif round_count - best_round >= EARLY_STOPPING_ROUNDS:
            break
    if not best_round or (training.blend and not _is_significant(initial_losses - best_losses)):
        return None
    return booster[:best_round]


def _build_parameters(config: RankerConfig, seed: int) -> dict[str, Any]:
    # LambdaMART normalises each list's gradients, so a leaf has less weight for the same evidence.
    leaf_weight = config.min_child_weight / (10 if config.objective == "lambdamart" else 1)
    return {
        "max_depth": config.depth or SHALLOW_DEPTH,
        "eta": config.learning_rate,
        "min_child_weight": leaf_weight,
        "lambda": leaf_weight,
        "max_bin": MAX_BINS,
        "base_score": 0.0,
        "seed": seed,
        **OBJECTIVE_PARAMETERS[config.objective],
    }


def _compute_losses(booster: "Booster", validation: TrainingSet, matrix: "DMatrix") -> np.ndarray:
    """Return the loss of each list for the softmax objective, and else one for all lists."""
    objective = validation.config.objective
    if objective == "softmax":
        scores = booster.predict(matrix, output_margin=True)
        return compute_softmax_loss(validation.samples.offsets, scores, validation.targets)[0]
    metric = float(booster.eval(matrix).rpartition(":")[2])
    return np.array([metric if objective == "binary" else -metric])


def _is_significant(gains: np.ndarray) -> bool:
    """The best of many rounds always gains a little, so the gain must exceed its noise."""
    return len(gains) == 1 or gains.mean() > 2 * gains.std() / len(gains) ** 0.5
