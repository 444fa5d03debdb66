"""Seeded random graphs, each built together with a plain NumPy evaluation of itself.

A value is a pair: the tensor, and a function from an environment to its array.
"""

import contextlib

import numpy as np

import graphspan as gs

UNARY = [
    (gs.tanh, np.tanh),
    (gs.sin, np.sin),
    (gs.negative, np.negative),
    (gs.identity, lambda a: a),
    (gs.transpose, np.transpose),
    (lambda t: t[::-1], lambda a: a[::-1]),
    (lambda t: t * 0.5 + 0.25, lambda a: a * 0.5 + 0.25),
    (lambda t: t - gs.reduce_mean(t, axis=0), lambda a: a - a.mean(axis=0)),
    (lambda t: gs.concat(gs.split(t, 2)[::-1], 0), lambda a: np.concatenate(np.split(a, 2)[::-1])),
]
# What the optimiser can see through.
IDLE = [
    gs.identity,
    gs.stop_gradient,
    lambda t: t * 1.0,
    lambda t: t / 1.0 - 0.0,
    lambda t: gs.negative(gs.negative(t)),
    lambda t: gs.transpose(gs.transpose(t)),
    lambda t: gs.transpose(gs.transpose(t, [1, 0]), [1, 0]),
    lambda t: gs.reshape(t, gs.shape(t)),
    lambda t: gs.broadcast_to(t, gs.shape(t)),
    lambda t: gs.ensure_shape(t, [None, None]),
]
BINARY = [
    (gs.add, np.add),
    (gs.subtract, np.subtract),
    (gs.maximum, np.maximum),
    (lambda s, t: gs.tanh(s) * t, lambda a, b: np.tanh(a) * b),
    (lambda s, t: gs.tanh(s @ t / 16), lambda a, b: np.tanh(a @ b / 16)),
    (lambda s, t: gs.tanh(gs.transpose(s) @ t / 16), lambda a, b: np.tanh(a.T @ b / 16)),
]


class RandomGraph:
    """Square float64 tensors, with nested branches and loops, on randomly chosen devices.

    There are also duplicates, constant subgraphs, identities and groups, for the optimiser.
    """

    def __init__(self, seed, devices, side, nodes=25):
        self.rng = np.random.default_rng(seed)
        self.devices = devices
        self.shape = (side, side)
        self.placeholders = []
        values = [self._source(kind) for kind in ("feed", "feed", "variable", "constant")]
        values = self._grow(values, nodes, depth=0)
        self._outputs = [*values[-3:], self._pick(values), self._pick(values)]
        self.fetches = [tensor for tensor, _ in self._outputs]

    def random_feeds(self):
        return {tensor: self.rng.normal(size=self.shape) for tensor in self.placeholders}

    def expected(self, feeds):
        environment = dict(feeds)
        return [evaluate(environment) for _, evaluate in self._outputs]

    def _pick(self, items):
        return items[self.rng.integers(len(items))]

    def _recent(self, values):
        return self._pick(values[-4:] if self.rng.random() < 0.7 else values)

    def _somewhere(self):
        return gs.device(self._pick([*self.devices, None]))

    def _source(self, kind):
        array = self.rng.normal(size=self.shape)
        with self._somewhere():
            if kind == "feed":
                tensor = gs.placeholder(gs.float64, self._pick([self.shape, [None, None]]))
                self.placeholders.append(tensor)
                return tensor, lambda environment: environment[tensor]
            return (gs.Variable if kind == "variable" else gs.constant)(array), lambda _: array

    def _grow(self, values, count, depth):
        values = list(values)
        for _ in range(count):
            builders = [self._apply] * 6 + [self._twice, self._constant, self._idle, self._idle]
            builders += [self._cond, self._loop] * (depth < 2)
            waits = self.rng.random() < 0.15
            controls = gs.control_dependencies([self._control(values)] if waits else [])
            with self._somewhere(), controls:
                values += self._pick(builders)(values, depth)
        return values

    def _control(self, values):
        if self.rng.random() < 0.5:
            return self._pick(values)[0]
        with self._somewhere():
            return gs.group([self._pick(values)[0] for _ in range(self.rng.integers(1, 4))])

    def _twice(self, values, depth):
        (build, compute), (tensor, evaluate) = self._pick(UNARY), self._recent(values)
        first = build(tensor)
        with self._somewhere() if self.rng.random() < 0.3 else contextlib.nullcontext():
            second = build(tensor)
        once = _once(lambda env: compute(evaluate(env)))
        return [(first, once), (second, once), (gs.maximum(first, second), once)]

    def _constant(self, values, depth):
        array = self.rng.normal(size=self.shape)
        known = [(gs.constant(array), lambda _: array) for _ in range(2)]
        for _ in range(self.rng.integers(1, 4)):
            known += self._apply(known, depth)
        (s, first), (t, second) = known[-1], self._recent(values)
        return [known[-1], (s - t, _once(lambda env: first(env) - second(env)))]

    def _idle(self, values, depth):
        tensor, evaluate = self._recent(values)
        return [(self._pick(IDLE)(self._pick(IDLE)(tensor)), evaluate)]

    def _apply(self, values, depth):
        arity = self.rng.integers(1, 3)
        build, compute = self._pick(UNARY if arity == 1 else BINARY)
        tensors, inputs = zip(*(self._recent(values) for _ in range(arity)), strict=True)
        return [(build(*tensors), _once(lambda env: compute(*(f(env) for f in inputs))))]

    def _cond(self, values, depth):
        tested, evaluate = self._recent(values)
        results = {}

        def region(taken):
            inner = self._grow(values, self.rng.integers(4), depth + 1)
            results[taken] = [inner[-1], self._pick(inner)]
            return [tensor for tensor, _ in results[taken]]

        merged = gs.cond(tested[0, 1] > 0.1, lambda: region(True), lambda: region(False))
        return [
            (tensor, _once(lambda env, i=i: results[bool(evaluate(env)[0, 1] > 0.1)][i][1](env)))
            for i, tensor in enumerate(merged)
        ]

    def _loop(self, values, depth):
        passes = int(self.rng.integers(5))
        initial = [self._recent(values), self._pick(values)]
        keys, updates = [object(), object()], []

        def body(count, *carried):
            inner = values + [
                (t, lambda env, k=k: env[k]) for t, k in zip(carried, keys, strict=True)
            ]
            inner = self._grow(inner, self.rng.integers(1, 5), depth + 1)
            updates.extend([inner[-1], self._recent(inner)])
            with self._somewhere() if self.rng.random() < 0.5 else contextlib.nullcontext():
                return count + 1, *(tensor for tensor, _ in updates)

        @_once
        def run(environment):
            state = [evaluate(environment) for _, evaluate in initial]
            for _ in range(passes):
                inner = environment | dict(zip(keys, state, strict=True))
                state = [evaluate(inner) for _, evaluate in updates]
            return state

        _, *finals = gs.while_loop(
            lambda count, *_: count < passes,
            body,
            [0, *(tensor for tensor, _ in initial)],
            shape_invariants=[gs.TensorShape([]), *[gs.TensorShape([None, None])] * 2],
            parallel_iterations=int(self.rng.integers(1, 4)),
        )
        return [(tensor, lambda env, i=i: run(env)[i]) for i, tensor in enumerate(finals)]


def _once(evaluate):
    def cached(environment):
        if evaluate not in environment:
            environment[evaluate] = evaluate(environment)
        return environment[evaluate]

    return cached
