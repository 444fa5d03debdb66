"""What a case is, and the random choices from which one is made."""

import dataclasses
import zlib

import numpy as np
import onnx
from onnx import defs, helper

# By op type, a function that takes a `Draw` and returns a `Case`.
CASES = {}

_CODES = {"float": "f", "double": "d", "float16": "e", "bool": "?", "string": "O"}
_CODES |= {f"{u}int{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = {f"tensor({name})": np.dtype(code) for name, code in _CODES.items()}
element_type = helper.np_dtype_to_tensor_dtype


def case(op_types):
    """Register the function for these ops, which spaces separate."""

    def register(function):
        CASES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


@dataclasses.dataclass
class Case:
    """A graph without declarations. Of a random one, only the dtypes and shapes are compared."""

    op_type: str
    opset: int
    nodes: list
    inputs: dict
    outputs: list
    attributes: dict = dataclasses.field(default_factory=dict)
    is_random: bool = False
    # By how much an integer result may differ.
    slack: int = 0
    # The inputs that the op takes only with a known shape.
    shaped: tuple = ()

    @property
    def x(self):
        """The first input."""
        return next(iter(self.inputs.values()))


class Draw:
    """Random choices for one use of an op, in one of the opsets that changed it."""

    def __init__(self, op_type, seed):
        self.op_type, self._dtypes = op_type, {}
        self.rng = np.random.default_rng([zlib.crc32(op_type.encode()), seed])
        opsets = {max(9, schema.since_version) for schema in _history(op_type)}
        self.opset = self.pick(*sorted(opsets))
        self.schema = defs.get_schema(op_type, self.opset)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def maybe(self, value):
        return value if self.chance() else None

    def int(self, low, high):
        """Both ends count."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return self.pick(None, 0, 1)

    def has(self, attribute):
        return attribute in self.schema.attributes

    def dtype(self, index=0, output=False):
        """A dtype that this input allows. Inputs with one type parameter get the same."""
        parameters = self.schema.outputs if output else self.schema.inputs
        name = parameters[min(index, len(parameters) - 1)].type_str
        if name not in self._dtypes:
            constraints = {c.type_param_str: c for c in self.schema.type_constraints}
            names = constraints[name].allowed_type_strs if name in constraints else [name]
            allowed = [DTYPES[each] for each in sorted(names) if each in DTYPES]
            usual = np.dtype("f") in allowed and self.chance(0.3)
            self._dtypes[name] = np.dtype("f") if usual else self.pick(*allowed)
        return self._dtypes[name]

    def shape(self, least=0, most=4, empty=0.12):
        lengths = self.ints(self.int(least, most), 1, 4)
        if lengths and self.chance(empty):
            lengths[self.int(0, len(lengths) - 1)] = 0
        return lengths

    def batch(self):
        return 0 if self.chance(0.08) else self.int(1, 3)

    def broadcasting_to(self, shape):
        return [self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :]]

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        """Distinct axes, in any order."""
        chosen = self.rng.permutation(rank)[: self.int(min(least, rank), rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in chosen]

    def plain(self, shape, dtype=0):
        """Small values. `dtype` may be the index of an input."""
        dtype = self.dtype(dtype) if isinstance(dtype, int) else np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self.rng.normal(size=shape) * 1.5, dtype)
        numbers = np.asarray(self.rng.integers(-5 * (dtype.kind == "i"), 6, shape))
        if dtype.kind == "O":
            return np.array(["", "a", "b", "ab", "é", "0"], object)[numbers, ...].copy()
        return np.asarray(numbers > 2 if dtype.kind == "b" else numbers, dtype)

    def wild(self, shape, dtype=0):
        """`plain`, half of the time with ties and the dtype's edge values among them."""
        x = self.plain(shape, dtype)
        if x.dtype.kind in "bO" or self.chance():
            return x
        if x.dtype.kind == "f":
            info = np.finfo(x.dtype)
            edges = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 1e-4, 100, -100, info.max]
        else:
            info = np.iinfo(x.dtype)
            edges = [info.min, info.min + 1, info.max, info.max - 1, 0, 1]
        special = self.rng.choice(np.array(edges, x.dtype), x.shape)
        return np.where(self.rng.random(x.shape) < 0.4, special, x)

    def indices(self, shape, length, dtype=np.int64):
        """Positions below `length`, some counted from the end if the opset allows it."""
        low = -np.asarray(length) * (self.opset >= 11)
        return np.asarray(self.rng.integers(low, length, shape), dtype)

    def node(self, *inputs, outputs=1, is_random=False, slack=0, **attributes):
        """One node. What is None is left out, and so is an attribute that this opset lacks."""
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
        results = [f"y{index}" for index in range(outputs)]
        given = {k: v for k, v in attributes.items() if v is not None and v != [] and self.has(k)}
        arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        node = helper.make_node(self.op_type, names, results, **given)
        return Case(self.op_type, self.opset, [node], arrays, results, given, is_random, slack)

    def program(self, text, outputs="y", **inputs):
        """Several nodes, in ONNX's text form."""
        nodes = list(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        return Case(self.op_type, min(max(self.opset, 13), 25), nodes, arrays, outputs.split())


def int64(values):
    return None if values is None else np.array(values, np.int64)


def _history(op_type):
    version = defs.onnx_opset_version()
    while version and defs.has(op_type, version):
        schema = defs.get_schema(op_type, version)
        if not schema.deprecated:
            yield schema
        version = schema.since_version - 1
