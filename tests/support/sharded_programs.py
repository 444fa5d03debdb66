"""Generated programs, each of which can be built with annotations and without."""

import math
import random
from typing import NamedTuple

import numpy as np
from support import drawn_ops, meshes

import graphspan as gs

_MAX_ELEMENTS = 3000


class Value(NamedTuple):
    tensor: gs.Tensor
    # As the step will have it.
    shape: tuple[int, ...]


class Program:
    """Builds in the default graph. `log` says what it drew."""

    def __init__(self, seed, is_sharded):
        self.feeds, self.log = {}, []
        self._r, self._is_sharded = random.Random(seed), is_sharded
        self._arrays = np.random.default_rng(seed)
        self._scatterers = [meshes.Scatterer(seed, 0), meshes.Scatterer(seed, 1)]
        self._scatterers[1].log = self._scatterers[0].log = self.log
        self.log += [scatterer.mesh.axes for scatterer in self._scatterers]
        self._leaves, self._variables = [], []

    def one_op(self, name):
        """The fetches of an op's result and gradients."""
        x = self._leaf(drawn_ops.shape_for(self._r, name))
        return self._fetches([self._applied(name, x, [])])

    def many_ops(self, count):
        """The fetches of ops, loops and branches that use one another's results."""
        pool = [self._leaf(drawn_ops.shape_for(self._r, "subscript")) for _ in range(2)]
        self._variables = [self._variable(pool[0].shape)]
        return self._fetches(self._grown(pool, count, depth=0)[-3:])

    def _fetches(self, values):
        results = [self._annotated(value, 0.3).tensor for value in values]
        if self._r.random() < 0.7:
            loss = gs.add_n([gs.reduce_sum(gs.sin(y)) for y in results])
            found = gs.gradients(loss, self._leaves)
            results += [gs.convert_to_tensor(own) for own in found if own is not None]
        return results

    def _scatterer(self):
        return self._scatterers[self._r.random() < 0.1]

    def _sharding(self, shape):
        sharding = self._scatterer().sharding(len(shape))
        self.log.append(sharding)
        return sharding if self._is_sharded else None

    def _annotated(self, value, share):
        if self._r.random() >= share:
            return value
        if self._r.random() < 0.4:
            sharding = self._sharding(value.shape)
            return value._replace(tensor=gs.shard(value.tensor, sharding)) if sharding else value
        scatterer = self._scatterer()
        return value._replace(tensor=scatterer(*value)) if self._is_sharded else value

    def _variable(self, shape):
        with gs.control_dependencies(None):
            sharding = self._sharding(shape) if self._r.random() < 0.8 else None
            return gs.Variable(lambda: self._arrays.normal(size=shape), sharding=sharding)

    def _leaf(self, shape):
        kind = self._r.choice(["constant", "feed", "feed", "default", "variable", "random"])
        self.log.append((kind, shape))
        array = self._arrays.normal(size=shape)
        with gs.control_dependencies(None):
            if kind == "variable":
                x = gs.identity(self._variable(shape))
            elif kind == "random":
                x = gs.random.stateless_normal(shape, [len(self._leaves), 1], dtype=gs.float64)
            elif kind == "constant":
                x = gs.constant(array)
            else:
                claim = [self._r.choice([n, n, None]) for n in shape]
                x = gs.placeholder_with_default(array, claim)
                if kind == "feed":
                    self.feeds[x] = -array
        self._leaves.append(x)
        return self._annotated(Value(x, shape), 0.7)

    def _applied(self, name, x, pool):
        """`x` itself if the op refuses what was drawn."""
        f, *shapes = drawn_ops.OPS[name][0](self._r, x.shape)
        with gs.Graph().as_default():
            try:
                y = f(*(gs.ones(shape, gs.float64) for shape in (x.shape, *shapes)))
            except ValueError:
                return x
            if not y.shape.is_fully_defined():
                with gs.Session() as session:
                    y.set_shape(session.run(y).shape)
        shape = tuple(y.shape.as_list())
        if math.prod(shape) > _MAX_ELEMENTS * (1 if pool else 100) or len(shape) > 4:
            return x
        self.log.append((name, x.shape, shape))
        others = [self._like(own, pool).tensor for own in shapes]
        return Value(f(x.tensor, *others), shape)

    def _like(self, shape, pool):
        alike = [value for value in pool if value.shape == tuple(shape)]
        return self._r.choice(alike) if alike else self._leaf(tuple(shape))

    def _grown(self, pool, count, depth):
        pool, r = list(pool), self._r
        for _ in range(count):
            x = r.choice(pool[-2:] + pool[-1:] + pool[:1])
            if r.random() < 0.3 - 0.1 * depth and depth < 2:
                build = r.choice([self._loop, self._branch, self._mapped, self._update])
                self.log.append(build.__name__)
                y = build(x, pool, depth + 1)
                self.log.append("end")
            else:
                name = r.choice([n for n in drawn_ops.OPS if drawn_ops.applies(n, x.shape)])
                y = self._applied(name, x, pool)
            pool.append(self._annotated(y, 0.15))
        return pool

    def _mixed(self, x, pool, depth):
        """A tensor like `x`, which depends on a few new ops."""
        y = self._grown([*pool, x], self._r.randint(0, 3), depth)[-1]
        if y.shape != x.shape:
            y = Value(gs.sin(x.tensor + gs.reduce_sum(gs.sin(y.tensor))), x.shape)
        return y.tensor

    def _loop(self, x, pool, depth):
        turns = self._r.choice([int, drawn_ops.late])(self._r.randint(0, 3))
        reads = self._r.random() < 0.3

        def goes_on(i, h):
            return (i < turns) & (gs.reduce_sum(gs.tanh(h)) < 1e9) if reads else i < turns

        def body(i, h):
            return i + 1, self._mixed(Value(h, x.shape), pool, depth)

        shapes = [gs.TensorShape([]), gs.TensorShape([None] * len(x.shape))]
        return Value(gs.while_loop(goes_on, body, [0, x.tensor], shapes)[1], x.shape)

    def _branch(self, x, pool, depth):
        choice = gs.reduce_sum(gs.sin(self._r.choice(pool).tensor)) > self._r.uniform(-1, 1)
        return Value(gs.cond(choice, *[lambda: self._mixed(x, pool, depth)] * 2), x.shape)

    def _mapped(self, x, pool, depth):
        if not x.shape or 0 in x.shape:
            return x

        def each(row):
            return self._mixed(Value(row, x.shape[1:]), pool, depth)

        if self._r.random() < 0.5:
            return Value(gs.map_fn(each, x.tensor), x.shape)
        return Value(gs.scan(lambda total, row: gs.sin(total) + each(row), x.tensor), x.shape)

    def _update(self, x, pool, depth):
        """Changes a variable of its own, and reads it afterwards."""
        r, v = self._r, self._variable(x.shape)
        kind = r.choice(["assign", "add", "slice", "rows"] if x.shape and x.shape[0] else ["add"])
        self.log.append(kind)
        if kind == "slice":
            key = drawn_ops.a_subscript(r, x.shape)()
            update = v[key].assign(x.tensor[key])
        elif kind == "rows":
            f = r.choice([gs.scatter_add, gs.scatter_update, gs.scatter_max])
            update = f(v, drawn_ops.below(r, x.shape[0], x.shape[:1]), x.tensor)
        else:
            update = (v.assign if kind == "assign" else v.assign_add)(x.tensor)
        with gs.control_dependencies([update]):
            return Value(gs.sin(v.read_value()) + x.tensor, x.shape)


def outcomes(seed, build, **options):
    """What two steps of `build(program)` give, with annotations and without; and the log."""
    found = []
    for is_sharded in (False, True):
        with gs.Graph().as_default():
            program = Program(seed, is_sharded)
            fetches = build(program)
            with meshes.session(**options) as session:
                session.run(gs.global_variables_initializer())
                steps = [session.run(fetches, program.feeds) for _ in range(2)]
                found.append([*steps[0], *steps[1], *session.run(gs.global_variables())])
    return found[1], found[0], program.log
