"""Losses over very many classes that look only at the true ones and a sample of the rest."""

from typing import Any

from graphspan.graph.defaults import name_scope
from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.joining import concat, split
from graphspan.ops.base.core import convert_to_tensor, stop_gradient
from graphspan.ops.base.rules import check_rank
from graphspan.ops.linalg.matmul import matmul
from graphspan.ops.math.elementwise.arithmetic import add, negative
from graphspan.ops.math.elementwise.logic import equal
from graphspan.ops.math.elementwise.selection import where_v2
from graphspan.ops.math.elementwise.transcendental import log
from graphspan.ops.math.reductions import reduce_any, reduce_mean, reduce_sum
from graphspan.ops.nn.activations import softplus
from graphspan.ops.nn.embedding import embedding_lookup
from graphspan.ops.nn.softmax import log_softmax
from graphspan.ops.random.sampling import log_uniform_candidate_sampler


def _labels_and_candidates(
    labels: Any, num_true: int, num_sampled: int, num_classes: int, given: Any, seed: int | None
) -> tuple[Tensor, Any]:
    true = cast(labels, dtypes.int64)
    if given is None:
        given = log_uniform_candidate_sampler(true, num_true, num_sampled, True, num_classes, seed)
    return true, given


def _logits(
    parameters: tuple[Any, Any, str],
    inputs: Any,
    labels: Tensor,
    candidates: Any,
    num_true: int,
    remove_accidental_hits: bool,
) -> tuple[Tensor, Tensor]:
    """The logits of the true and of the sampled classes, less the log of their expected counts."""
    weights, biases, strategy = parameters
    sampled, true_count, sampled_count = map(stop_gradient, candidates)
    sampled = cast(sampled, dtypes.int64)
    ids = concat([shapes.reshape(labels, [-1]), sampled], 0)
    # One lookup in each table, so that each shard is asked once.
    rows, offsets = (embedding_lookup(table, ids, strategy) for table in (weights, biases))
    x = convert_to_tensor(inputs, name="inputs", dtype_hint=rows.dtype)
    check_rank(x.spec.shape, 2, "inputs")
    check_rank(offsets.spec.shape, 1, "biases")
    sizes = [shapes.size(labels), shapes.size(sampled)]
    true_rows, sampled_rows = split(cast(rows, x.dtype), sizes)
    true_offsets, sampled_offsets = split(cast(offsets, x.dtype), sizes)
    true_rows = shapes.reshape(true_rows, [shapes.shape(x)[0], num_true, shapes.shape(x)[1]])
    true = reduce_sum(true_rows * x[:, None], 2) + shapes.reshape(true_offsets, [-1, num_true])
    others = matmul(x, sampled_rows, transpose_b=True) + (
        sampled_offsets - cast(log(sampled_count), x.dtype)
    )
    if remove_accidental_hits:
        hits = reduce_any(equal(shapes.reshape(labels, [-1, num_true, 1]), sampled), 1)
        others = where_v2(hits, x.dtype.min / 2, others)
    return true - cast(log(true_count), x.dtype), others


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """The noise-contrastive loss of each row of `inputs`, whose classes are `labels[row]`.

    `weights` is `[num_classes, width]` and `biases` `[num_classes]`; both may be sharded, as for
    `embedding_lookup`. `sampled_values` is a sampler's result, by default a log-uniform one's.
    `remove_accidental_hits` leaves out a sampled class where it is a true one.
    """
    with name_scope(name, "nce_loss", [weights, biases, labels, inputs]) as scope:
        drawn = _labels_and_candidates(
            labels, num_true, num_sampled, num_classes, sampled_values, None
        )
        parameters = weights, biases, partition_strategy
        true, others = _logits(parameters, inputs, *drawn, num_true, remove_accidental_hits)
        # The cross-entropy of a sigmoid, for targets of 1 / num_true and of 0.
        true_loss = softplus(-true) if num_true == 1 else softplus(true) - true / num_true
        return add(reduce_sum(true_loss, 1), reduce_sum(softplus(others), 1), scope)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """The softmax cross-entropy over the true and the sampled classes. See `nce_loss`."""
    with name_scope(name, "sampled_softmax_loss", [weights, biases, labels, inputs]) as scope:
        drawn = _labels_and_candidates(
            labels, num_true, num_sampled, num_classes, sampled_values, seed
        )
        parameters = weights, biases, partition_strategy
        logits = _logits(parameters, inputs, *drawn, num_true, remove_accidental_hits)
        return negative(reduce_mean(log_softmax(concat(list(logits), 1))[:, :num_true], 1), scope)
