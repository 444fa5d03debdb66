"""Random NumPy programs with views and updates, as lines of source."""

import re

import numpy as np

DTYPES = ["float64", "float64", "float32", "int64", "int8", "uint8", "bool", "complex128"]
_SCALARS = ["2", "-3", "0.5", "True", "np.float32(1.5)", "np.int16(3)", "1j"]
_MAX_SIZE = 400


class Writer:
    """Draws each line for the NumPy arrays as the lines before it have left them."""

    def __init__(self, seed):
        self._rng = rng = np.random.default_rng(seed)
        self.inputs = {}
        for name in ("a", "b", "c"):
            shape = rng.integers(1, 7, rng.integers(1, 4))
            self.inputs[name] = rng.integers(0, 9, shape).astype(self._pick(DTYPES))

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def _slice(self, length):
        bounds = ["", "", *range(-length - 1, length + 2)]
        return f"{self._pick(bounds)}:{self._pick(bounds)}:{self._pick(['', '', '', 2, -1, -2])}"

    def _basic(self, x):
        items = []
        for length in x.shape[: self._rng.integers(1, x.ndim + 2)]:
            items += ["None"] * (self._rng.random() < 0.1)
            kind = self._pick(["all", "all", "slice", "slice", "shift", "index"])
            index = str(self._rng.integers(-length, length + (self._rng.random() < 0.1) or 1))
            shift = self._pick(["1:", ":-1", "::-1"])
            items.append(
                {"all": ":", "slice": self._slice(length), "shift": shift}.get(kind, index)
            )
        return ", ".join(items + ["..."] * (not items or self._rng.random() < 0.1))

    def _advanced(self, name, x):
        if not x.ndim or not x.size or self._rng.random() < 0.25:
            return f"abs({name}) > {self._rng.integers(6)}"
        count, items = self._rng.integers(1, 4), []
        for length in x.shape:
            indices = self._rng.integers(-length, length, count).tolist()
            mask = (self._rng.random(length) < 0.6).tolist()
            choices = [":", ":", self._slice(length), "0", indices, f"put({indices})"]
            items.append(str(self._pick([*choices, f"put({mask})", [[i] for i in indices]])))
        return ", ".join(items)

    def _shape(self, x):
        shape, rest = [], x.size or 1
        while rest > 1 and len(shape) < 3:
            shape.append(self._pick([n for n in range(1, rest + 1) if not rest % n]))
            rest //= shape[-1]
        return (*shape, -1)

    def _view(self, name, x):
        order = tuple(self._rng.permutation(x.ndim).tolist())
        subscript, order_of = f"{name}[{self._basic(x)}]", self._pick("CCCFK")
        return self._pick(
            [
                *[subscript] * 4,
                f"{name}.T",
                f"{name}.transpose({order})",
                f"{name}.reshape({self._shape(x)}, order={order_of.replace('K', 'C')!r})",
                f"{name}.ravel({order_of!r})",
                f"{name}.real",
                name,
            ]
        )

    def _operand(self, target, scope):
        """Mostly something that fits the target's shape, and often overlaps it."""
        shape = np.shape(eval(target, scope))
        fitting = [name for name, x in variables(scope).items() if x.shape == shape]
        numbers = self._rng.integers(0, 5, shape[self._rng.integers(len(shape) + 1) :]).tolist()
        flipped = f"{target}[::-1]" if shape else target
        return self._pick([*fitting, *_SCALARS[:5], flipped, flipped, f"np.array({numbers})"])

    def line(self, scope):
        known = variables(scope)
        name, new = self._pick(sorted(known)), self._pick("abcdef")
        x, axis = known[name], self._pick([None, 0, -1])
        keys = self._basic(x), self._advanced(name, x)
        part = f"{name}[{self._pick([keys[0], *keys])}]"
        try:
            value, other = self._operand(part, scope), self._operand(name, scope)
        except (IndexError, ValueError):
            value = other = "1"
        sign = self._pick("++-*")
        return self._pick(
            [
                *[f"{new} = {self._view(name, x)}"] * 5,
                *[f"{part} = {value}", f"{part} {sign}= {value}"] * 3,
                f"{name} {sign}= {other}",
                f"{new} = {part}",
                f"{new} = {name} {sign} {other}",
                f"{new} = {self._pick(_SCALARS)} {sign} {name}",
                f"{new} = {name}.astype({self._pick(DTYPES[:3])!r})",
                f"{new} = {name}.copy({self._pick('CFK')!r})",
                f"{new} = np.add.reduce({name}, {axis})",
                f"{new} = np.maximum.accumulate({name}, -1)",
                f"np.add({name}, {other}, out={name}, where=abs({name}) > 2)",
                f"np.add.at({name}, [0, -1, 0], True)",
                f"{name}.flat[::3] = 7",
            ]
        )


def variables(scope):
    return {name: value for name, value in scope.items() if len(name) == 1}


def random_program(seed, length):
    """The inputs; each line with the error that NumPy raises for it; and the final variables."""
    writer, lines = Writer(seed), []
    scope = {"np": np, "put": np.array, **{k: v.copy() for k, v in writer.inputs.items()}}
    while len(lines) < length:
        line, error, before = writer.line(scope), None, variables(scope)
        target = re.match(r"(?:np\.add(?:\.at)?\()?(\w)[\[.,]", line)
        if target and isinstance(scope.get(target[1]), np.generic):
            continue  # A NumPy scalar takes no assignment, and the Array API's does.
        try:
            exec(line, scope)
        except (IndexError, ValueError, TypeError, OverflowError) as raised:
            error = raised
        if any(np.size(value) > _MAX_SIZE for value in variables(scope).values()):
            scope.update(before)
            scope.pop(line[0]) if line[0] not in before else None
        else:
            lines.append((line, error))
    return writer.inputs, lines, variables(scope)
