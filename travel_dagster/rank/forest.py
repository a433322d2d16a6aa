"""XGBoost's trees as flat arrays, and their prediction.

For the few hundred rows of one request, this is several times faster than `inplace_predict`, and
answering needs no import of XGBoost.
"""

import json
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from travel_dagster.kernels import inline_kernel
from travel_dagster.lists import compute_offsets

if TYPE_CHECKING:
    from xgboost import Booster

BLOCK_ROWS = 64
"""This many rows descend a tree together, so that the CPU overlaps their loads."""


class Forest(NamedTuple):
    """`roots` and `depths` have an element for each tree, the other arrays for each node."""

    roots: np.ndarray
    depths: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    """The value of a leaf."""
    children: np.ndarray
    """The next node for a value at or above the threshold, below it, and NaN. A leaf is its own."""

    @staticmethod
    def from_booster(booster: "Booster") -> "Forest":
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"][
            "trees"
        ]

        def concatenate_field(name: str) -> np.ndarray:
            return np.concatenate([tree[name] for tree in trees])

        sizes = np.array([len(tree["parents"]) for tree in trees])
        roots = compute_offsets(sizes)[:-1]
        right, left = concatenate_field("right_children"), concatenate_field("left_children")
        missing = np.where(concatenate_field("default_left"), left, right)
        children = np.array([right, left, missing]) + np.repeat(roots, sizes)
        children = np.where(left < 0, np.arange(len(left)), children)
        return Forest(
            roots.astype(np.uint32),
            np.array([_compute_depth(tree["parents"]) for tree in trees], np.uint32),
            concatenate_field("split_indices").astype(np.uint32),
            concatenate_field("split_conditions").astype(np.float32),
            np.ascontiguousarray(children.T, np.uint32),
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the sum of the trees' outputs for each row of `x`."""
        scores = np.zeros(len(x), np.float32)
        nodes = np.empty(BLOCK_ROWS, np.uint32)
        _add_tree_outputs(*self, np.ascontiguousarray(x, np.float32), nodes, scores)
        return scores


def load_booster(model: bytes) -> "Booster":
    from xgboost import Booster

    # One thread a call: requests and chunks run concurrently instead.
    return Booster({"nthread": 1}, model_file=bytearray(model))


def _compute_depth(parents: list[int]) -> int:
    depths = [0]
    for parent in parents[1:]:
        depths.append(depths[parent] + 1)
    return max(depths)


@inline_kernel
def _add_tree_outputs(
    roots: np.ndarray,
    depths: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    x: np.ndarray,
    nodes: np.ndarray,
    scores: np.ndarray,
) -> None:
    for start in range(0, len(x), BLOCK_ROWS):
        block, block_scores = x[start : start + BLOCK_ROWS], scores[start : start + BLOCK_ROWS]
        for tree in range(len(roots)):
            nodes[:] = roots[tree]
            for _ in range(depths[tree]):
                for row in range(len(block)):
                    node = nodes[row]
                    value = block[row, columns[node]]
                    branch = np.uint64(value < thresholds[node]) + np.uint64(2 * (value != value))
                    nodes[row] = children[node, branch]
            for row in range(len(block)):
                block_scores[row] += thresholds[nodes[row]]
