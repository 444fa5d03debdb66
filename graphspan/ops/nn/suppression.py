"""Choosing the best of overlapping boxes."""

import numpy as np

from graphspan.graph.op import Array, ArrayModule, Op, register_op
from graphspan.graph.types import dtypes
from graphspan.graph.types.spec import Spec, format_shape


@register_op("NonMaxSuppression")
class NonMaxSuppression(Op):
    """For each batch and class, takes boxes by score unless they overlap a taken one too much.

    `boxes` is `[batch, count, 4]`, two opposite corners each, and `scores` is `[batch, classes,
    count]`. The result has a row (batch, class, box) for each box taken.
    """

    cpu_only = True

    def infer(self, boxes: Spec, scores: Spec, *limits: Spec) -> Spec:
        return Spec(dtypes.int64, (None, 3))

    def kernel(
        self,
        xp: ArrayModule,
        boxes: Array,
        scores: Array,
        most: Array,
        most_overlap: Array,
        least_score: Array,
    ) -> Array:
        if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise ValueError(
                "boxes must be [batch, count, 4] and scores [batch, classes, count]; "
                f"got {format_shape(boxes.shape)} and {format_shape(scores.shape)}"
            )
        lows = np.minimum(boxes[..., :2], boxes[..., 2:])
        highs = np.maximum(boxes[..., :2], boxes[..., 2:])
        areas = (highs - lows).prod(-1)
        taken = []
        for batch, kind in np.ndindex(scores.shape[:2]):
            low, high, area, score = lows[batch], highs[batch], areas[batch], scores[batch, kind]
            left = np.flatnonzero(score > least_score)
            left = left[np.argsort(-score[left], kind="stable")]
            for _ in range(min(int(most), len(left))):
                best, left = left[0], left[1:]
                taken.append((batch, kind, best))
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = np.maximum(sides, 0).prod(-1)
                left = left[~(shared / (area[left] + area[best] - shared) > most_overlap)]
                if not len(left):
                    break
        return np.array(taken, np.int64).reshape(-1, 3)
