"""Random forests, as the attributes of ONNX's tree ensembles."""

import collections

import numpy as np

MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
# Rows and thresholds share these, so that many comparisons are ties.
VALUES = np.float32([-np.inf, -1.5, -0.1, 0, 0.1, 1, 2, np.inf])
FEATURES = 4


def rows(rng, count=60):
    return rng.choice(np.append(VALUES, np.float32("nan")), (count, FEATURES))


def forest(rng, prefix, targets_of, trees=6, depth=4, lowest=-1.0):
    """For the ops that list leaves as nodes. `targets_of(tree)` are the targets of one leaf."""
    columns = collections.defaultdict(list)

    def append(kind, **fields):
        for name, value in fields.items():
            columns[f"{kind}_{name}"].append(value)

    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            is_leaf = level == depth or rng.random() < 0.15
            append(
                "nodes",
                treeids=tree,
                nodeids=node,
                modes="LEAF" if is_leaf else str(rng.choice(MODES)),
                featureids=int(rng.integers(FEATURES)),
                values=float(rng.choice(VALUES)),
                truenodeids=0 if is_leaf else len(levels),
                falsenodeids=0 if is_leaf else len(levels) + 1,
                missing_value_tracks_true=int(rng.integers(2)),
            )
            if not is_leaf:
                levels += [level + 1] * 2
            for target in targets_of(tree) if is_leaf else ():
                weight = rng.uniform(lowest, 1) / trees
                append(prefix, treeids=tree, nodeids=node, ids=int(target), weights=weight)
    return dict(columns)
