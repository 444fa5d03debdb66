"""bfloat16 tensors are made, stored and moved as any others are."""

import json
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.bfloat16 import BFLOAT16, numbers

import graphspan as gs

pytestmark = pytest.mark.usefixtures("fresh_graph")


@pytest.mark.parametrize("name", ["bfloat16", ml_dtypes.bfloat16, BFLOAT16, gs.dtypes.bfloat16])
def test_every_spelling_names_the_one_dtype(name):
    assert pickle.loads(pickle.dumps(gs.as_dtype(name))) is gs.bfloat16


def test_it_is_a_float_of_two_bytes_with_the_range_of_float32():
    dtype = gs.bfloat16
    assert (dtype.is_floating, dtype.size, dtype.as_numpy_dtype) == (True, 2, ml_dtypes.bfloat16)
    assert float(dtype.max) == -float(dtype.min) == (2 - 2**-7) * 2.0**127


def test_a_program_without_bfloat16_does_not_wait_for_ml_dtypes():
    program = """
import sys, graphspan as gs, graphspan.numpy
gs.Session().run(gs.reduce_sum(gs.ones([2], gs.float16)))
print(gs.bfloat16, "ml_dtypes" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "bfloat16 False\n"


def test_constants_feeds_and_casts_round_to_the_nearest_even():
    given, expected = [1 + 2**-8, 1 + 3 * 2**-8, 1e38], [1, 1 + 2**-6, 150 * 2.0**119]
    x = gs.placeholder(gs.bfloat16)
    tensors = x, gs.constant(given, gs.bfloat16), gs.cast(gs.constant(given), gs.bfloat16)
    for result in gs.Session().run(tensors, {x: given}):
        assert_array_equal(result, np.array(expected, BFLOAT16), strict=True)


def test_an_array_of_it_feeds_a_wider_placeholder():
    x = gs.placeholder(gs.float32)
    assert_array_equal(gs.Session().run(x, {x: numbers(3)}), numbers(3).astype("f4"), strict=True)


@pytest.mark.parametrize("rows", [5, 700])
def test_a_sharded_variable_is_assigned_gathered_and_widened(cluster_session, rows):
    value, picked = numbers(rows, 300), [4, 0, 3]
    table = gs.Variable(value, sharding=gs.Mesh({"rows": 2}).split("rows"))
    fed = gs.placeholder(gs.bfloat16, value.shape)
    flat = gs.cast(gs.reshape(gs.gather(table, picked), [-1]), gs.float32)
    cluster_session.run(table.initializer)
    assert_array_equal(cluster_session.run(table), value, strict=True)
    cluster_session.run(table.assign(fed), {fed: -value})
    assert_array_equal(cluster_session.run(flat), -value[picked].astype("f4").ravel(), strict=True)


def test_a_variable_of_it_is_saved_and_restored(tmp_path):
    weights = gs.get_variable("weights", [300, 200], gs.bfloat16, gs.random_normal_initializer())
    saver, session, other = gs.train.Saver(), gs.Session(), gs.Session()
    session.run(weights.initializer)
    saver.restore(other, saver.save(session, tmp_path / "model"))
    assert session.run(weights).dtype == BFLOAT16
    assert_array_equal(other.run(weights), session.run(weights), strict=True)


def test_it_travels_as_it_is_where_float32_is_narrowed(cluster):
    config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True))
    with gs.device("/job:worker/task:0"):
        x = gs.placeholder(gs.bfloat16, [300, 200])
        sent = -x
    with gs.device("/job:worker/task:1"):
        y = gs.abs(sent)
    metadata, options = gs.RunMetadata(), gs.RunOptions(trace_level=gs.RunOptions.FULL_TRACE)
    with gs.Session(cluster.target, config=config) as session:
        found = session.run(y, {x: numbers(300, 200)}, options, metadata)
    assert_array_equal(found, abs(numbers(300, 200)), strict=True)
    events = json.loads(gs.timeline.Timeline(metadata.step_stats).generate_chrome_trace_format())
    moved = [e["args"] for e in events["traceEvents"] if e.get("args", {}).get("wire_dtype")]
    assert {(each["wire_dtype"], each["wire_bytes"]) for each in moved} == {("bfloat16", 120_000)}


def test_a_product_over_a_split_axis_is_rounded_once(cluster_session):
    x = np.array([[256, 1, -256, 1]], BFLOAT16)
    parts = gs.shard(gs.constant(x), gs.Mesh({"inner": 2}).split(None, "inner"))
    found = cluster_session.run(parts @ gs.ones([4, 1], gs.bfloat16))
    assert_array_equal(found, np.array([[2]], BFLOAT16), strict=True)
