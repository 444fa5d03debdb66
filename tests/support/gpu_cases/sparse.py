"""Scatter ops, optimizers on dense and sparse gradients, and moving averages."""

import numpy as np
from support.gpu_cases import case, rejected
from support.op_checks import ints, sample

import graphspan as gs

TABLE, ROWS = sample(4, 2, dtype=np.float32), sample(3, 2, dtype=np.float32, seed=1)
REPEATED, DISTINCT = ints([3, 0, 3]), ints([2, 0, 3])


def scattered(function, start=TABLE):
    return lambda indices, updates: function(gs.Variable(start), indices, updates)


for name in ("update", "add", "sub", "mul", "div", "min", "max"):
    build = scattered(getattr(gs, f"scatter_{name}"))
    case(f"scatter_{name}", build, REPEATED, ROWS)
    case(f"scatter_{name}-distinct", build, DISTINCT, ROWS)
    rejected(f"scatter_{name}", build, ints([0, 4, 1]), ROWS)
for name in ("update", "add", "sub"):
    build = scattered(getattr(gs, f"scatter_nd_{name}"))
    case(f"scatter_nd_{name}", build, ints([[1, 1], [0, 1], [1, 1]]), ROWS[:, 0])
case("scatter_div-integers", scattered(gs.scatter_div, ints([-70, 9])), ints([0, 0]), ints([2, 3]))

case("gather-variable", lambda ids: gs.gather(gs.Variable(TABLE), ids), REPEATED)
case("gather_nd-variable", lambda ids: gs.gather_nd(gs.Variable(TABLE), ids), ints([[3, 1]]))
rejected("lookup", lambda a, ids: gs.nn.embedding_lookup([a, a], ids), TABLE, ints([8]))


def trained(make, sparse):
    def build(ids):
        table = gs.Variable(TABLE)
        loss = gs.nn.l2_loss(gs.gather(table if sparse else table + 1, ids))
        with gs.control_dependencies([make().minimize(loss)]):
            return table.read_value()

    return build


for name, make in {
    "sgd": lambda: gs.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: gs.train.MomentumOptimizer(0.1, 0.9),
    "adam": lambda: gs.train.AdamOptimizer(0.1),
    "adamw": lambda: gs.train.AdamWOptimizer(0.1),
    "adagrad": lambda: gs.train.AdagradOptimizer(0.1),
    "adadelta": lambda: gs.train.AdadeltaOptimizer(1.0),
    "rmsprop": lambda: gs.train.RMSPropOptimizer(0.1),
    "centered-rmsprop": lambda: gs.train.RMSPropOptimizer(0.1, centered=True),
    "ftrl": lambda: gs.train.FtrlOptimizer(0.1, l1_regularization_strength=0.5),
}.items():
    case(f"{name}-dense", trained(make, False), REPEATED)
    case(f"{name}-sparse", trained(make, True), REPEATED)


def averaged(x, zero_debias):
    average = gs.train.ExponentialMovingAverage(0.9, zero_debias=zero_debias)
    x.set_shape(ROWS.shape)
    with gs.control_dependencies([average.apply([x])]):
        return average.average(x).read_value()


case("moving-average", lambda x: averaged(x, False), ROWS)
case("moving-average-debiased", lambda x: averaged(x, True), ROWS)
