"""A ReLU network in plain NumPy, with all of its weights in one flat array.

One array is the cheapest thing for a peer to serialise.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WIDTHS = (784, 512, 512, 10)
SHAPES = [shape for pair in itertools.pairwise(WIDTHS) for shape in (pair, pair[1:])]
BOUNDS = [0, *itertools.accumulate(math.prod(shape) for shape in SHAPES)]


def unpack(flat: Array) -> list[Array]:
    """Return views of `flat`: the matrix and then the bias of each layer."""
    spans = zip(itertools.pairwise(BOUNDS), SHAPES, strict=True)
    return [flat[start:stop].reshape(shape) for (start, stop), shape in spans]


def initial_weights(rng: np.random.Generator) -> Array:
    flat = np.zeros(BOUNDS[-1], np.float32)
    for matrix in unpack(flat)[::2]:
        matrix[...] = rng.normal(scale=math.sqrt(2 / len(matrix)), size=matrix.shape)
    return flat


def gradient(weights: Array, rows: Array, labels: Array, out: Array) -> Array:
    """Fill `out` with the gradient of the mean softmax cross-entropy, and return it."""
    parts, gradients = unpack(weights), unpack(out)
    matrices, biases = parts[::2], parts[1::2]

    inputs = [rows]
    for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
        hidden = inputs[-1] @ matrix
        hidden += bias
        inputs.append(np.maximum(hidden, 0, out=hidden))
    logits = inputs[-1] @ matrices[-1] + biases[-1]

    delta = np.exp(logits - logits.max(axis=1, keepdims=True))
    delta /= delta.sum(axis=1, keepdims=True)
    delta[np.arange(len(labels)), labels] -= 1
    delta /= len(labels)
    for layer in reversed(range(len(matrices))):
        np.matmul(inputs[layer].T, delta, out=gradients[2 * layer])
        np.sum(delta, axis=0, out=gradients[2 * layer + 1])
        if layer:
            delta = delta @ matrices[layer].T
            delta *= inputs[layer] > 0
    return out
