"""Ops that turn documents into counts of their words."""

import re

import numpy as np

from graphspan.graph.tensor import Tensor
from graphspan.graph.types import dtypes
from graphspan.onnx.converting import Call, converts
from graphspan.onnx.ml.encoders import position_in
from graphspan.onnx.ml.operands import Array, array, required, sized
from graphspan.onnx.values import Dim, as_tensor, counting, dim, larger, rank
from graphspan.ops.array import shapes
from graphspan.ops.array.casting import cast
from graphspan.ops.array.creation import ones_like
from graphspan.ops.array.joining import concat
from graphspan.ops.array.padding import pad
from graphspan.ops.array.text import ChangeCase, MurmurHash3, Tokenize
from graphspan.ops.base.core import constant, emit
from graphspan.ops.indexing.gathering import gather
from graphspan.ops.indexing.segments import unsorted_segment_sum
from graphspan.ops.math import ranges
from graphspan.ops.math.elementwise.arithmetic import minimum
from graphspan.ops.math.elementwise.selection import where_v2

_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")


@converts("StringNormalizer")
def _normalize(call: Call, x: Tensor) -> Tensor:
    is_row = rank(x) != 1
    words = shapes.ensure_shape(x, [1, None])[0] if is_row else x
    if (stopwords := array(call, "stopwords")).size:
        compared = words
        if not call["is_case_sensitive"]:
            lower = ChangeCase(upper=False)
            stopwords, compared = lower.kernel(np, stopwords), emit(lower, words)
        kept = words[position_in(stopwords, compared) < 0]
        # If no word is left, there is one empty string.
        words = concat([kept, constant([b""])], 0)[: larger(dim(kept, 0), 1)]
    if (action := call.choice("case_change_action", "NONE", "LOWER", "UPPER")) != "NONE":
        words = emit(ChangeCase(action == "UPPER"), words)
    return words[None] if is_row else words


@converts("com.microsoft.Tokenizer")
def _tokenize(call: Call, x: Tensor) -> Tensor:
    separators = call.get("separators", [])
    patterns = tuple(separators or [call["tokenexp"]])
    if patterns == (("",) if separators else (".",)):
        separators, patterns = [], ("(?s).",)
    for pattern in filter(_POSIX_CLASS.search, patterns):
        raise ValueError(f"{pattern!r} has a POSIX class, which Python's regular expressions lack")
    padding = call["pad_value"].encode(errors="surrogateescape")
    op = Tokenize(patterns, bool(separators), call["mincharnum"], bool(call["mark"]), padding)
    return emit(op, x)


@converts("com.microsoft.MurmurHash3")
def _hash(call: Call, x: Tensor) -> Tensor:
    hashes = emit(MurmurHash3(call.get("seed", 0)), x)
    return hashes if call.get("positive", 1) else cast(hashes, dtypes.int32)


@converts("TfIdfVectorizer")
def _count_ngrams(call: Call, x: Tensor) -> Tensor:
    pool, columns = required(call, "pool_strings", "pool_int64s"), required(call, "ngram_indexes")
    if columns.min() < 0 or call["max_skip_count"] < 0:
        raise ValueError("ngram_indexes and max_skip_count cannot be negative")
    width = int(columns.max()) + 1
    vocabulary, numbered = np.unique(pool, return_inverse=True)
    tokens = x if x.dtype is dtypes.string else cast(x, dtypes.int64)
    words = position_in(vocabulary, tokens[None] if rank(x) == 1 else tokens)
    rows, cells = dim(words, 0), [constant([], dtypes.int64)]
    for ngrams, own_columns in _ngrams(call, numbered, columns):
        found = _find(ngrams, words, call["max_skip_count"], vocabulary.size)
        starts = counting(rows)[:, None, None] * width
        cells.append((starts + gather(constant(np.append(0, own_columns)), found + 1))[found >= 0])
    places = concat(cells, 0)
    counts = unsorted_segment_sum(ones_like(places, dtypes.float32), places, rows * width)
    counts = shapes.reshape(counts, [width] if rank(x) == 1 else [rows, width])
    mode = call.choice("mode", "TF", "IDF", "TFIDF")
    if mode == "IDF":
        counts = minimum(counts, 1)
    if mode == "TF" or not array(call, "weights").size:
        return counts
    weights = np.zeros(width, np.float32)
    weights[columns] = sized(call, "weights", columns.size)
    return counts * constant(weights)


def _ngrams(call: Call, pool: Array, columns: Array) -> list[tuple[Array, Array]]:
    """For each length that is counted: its n-grams as rows, and the result's column for each."""
    starts, taken, found = call["ngram_counts"], 0, []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], pool.size], strict=True), 1):
        count, rest = divmod(end - start, length)
        if rest or not 0 <= start <= end <= pool.size or taken + count > columns.size:
            raise ValueError("ngram_counts and ngram_indexes do not fit the pool")
        if count and call["min_gram_length"] <= length <= call["max_gram_length"]:
            found.append((pool[start:end].reshape(count, length), columns[taken : taken + count]))
        taken += count
    return found


def _find(ngrams: Array, words: Tensor, max_skip: int, word_count: int) -> Tensor:
    """`[rows, skips, starts]`: which of the n-grams is there, or -1. Words are numbers, or -1."""
    length: Dim = dim(words, 1)
    skips = 1 if ngrams.shape[1] == 1 else minimum(as_tensor(max_skip), as_tensor(length)) + 1
    strides = ranges.range(as_tensor(1), as_tensor(skips + 1))[:, None]
    words = pad(words, [[0, 0], [0, 1]], constant_values=-1)
    # A prefix is known by its number among those of its length, so that the keys stay small.
    prefixes, found = np.zeros(len(ngrams), np.int64), as_tensor(0)
    for index, own in enumerate(ngrams.T):
        word = gather(words, minimum(counting(length) + index * strides, length), axis=1)
        keys = prefixes * word_count + own
        if index + 1 < ngrams.shape[1]:
            keys, prefixes = np.unique(keys, return_inverse=True)
        found = position_in(keys, where_v2(word < 0, word, found * word_count + word))
    return found
