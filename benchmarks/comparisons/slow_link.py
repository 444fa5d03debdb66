"""The move-tcp workload over a link of 1 Gbit/s, with and without bfloat16 transfers."""

import numpy as np

import graphspan as gs
from benchmarks import isolation, timing
from benchmarks.perceptron import Array
from benchmarks.results import Timing
from benchmarks.workloads import WORKERS, Program, large_value, require_close


def measure(seconds: float, bfloat16: bool) -> Timing:
    options = gs.GraphOptions(enable_bfloat16_sendrecv=bfloat16)
    config = gs.ConfigProto(transport="tcp", graph_options=options)
    value = large_value()
    expected = _rounded_to_bfloat16(value) if bfloat16 else value
    isolation.limit_loopback("1gbit")
    with gs.LocalCluster({"ps": 1, "worker": WORKERS}) as cluster, gs.Graph().as_default():
        with gs.device("/job:worker/task:0"):
            variable = gs.Variable(value)
        with gs.device("/job:worker/task:1"):
            received, maximum = gs.identity(variable), gs.reduce_max(variable)
        with gs.Session(cluster.target, config=config) as session:
            session.run(variable.initializer)
            require_close("the received tensor", session.run(received), expected, 0)
            require_close("the maximum", session.run(maximum), expected.max(), 0)
            return timing.measure(Program(lambda: session.run(maximum)), [()], seconds)


def _rounded_to_bfloat16(value: Array) -> Array:
    """To 8 significant bits, with ties to even. For normal numbers only."""
    fraction, exponent = np.frexp(value)
    rounded: Array = np.ldexp(np.rint(fraction * 256), exponent - 8)
    return rounded
