"""Ops that need other nodes around them: branches, loops, sequences and optionals."""

import numpy as np
from onnx import TensorProto
from support.onnx_cases.drawing import case, element_type, int64
from support.onnx_cases.layout import resized


def tensor(d, shape):
    """A tensor, and the name of its type in ONNX's text form."""
    x = d.wild(shape, d.pick("f", "d", "e", "i", "int64", "?", "O"))
    return x, TensorProto.DataType.Name(element_type(x.dtype)).lower()


@case("If")
def branch(d):
    x, kind = tensor(d, d.shape())
    text = f"""y = If(c) <then_branch = t () => ({kind}[] a) {{ a = Transpose(x) }},
                          else_branch = e () => ({kind}[] b) {{ b = Identity(other) }}>"""
    return d.program(text, x=x, other=d.wild(d.shape(), x.dtype), c=d.plain(d.pick([], [1]), "?"))


@case("Loop")
def loop(d):
    x, kind = tensor(d, d.shape(1))
    limit, condition = d.pick(("limit", "go"), ("limit", '""'), ('""', "go"))
    going = "Less(i, stop)" if condition == "go" else "Identity(c)"
    text = f"""y, rows = Loop({limit}, {condition}, x) <body = b (int64 i, bool c, {kind}[] v)
        => (bool on, {kind}[] next, {kind}{list(x.shape)} row) {{
            on = {going} next = Concat<axis = -1>(v, x) row = Identity(x)
        }}>"""
    counts = {"limit": int64(d.int(-1, 3)), "stop": int64(d.int(0, 3))}
    return d.program(text, "y rows", x=x, go=np.array(d.chance(0.8)), **counts)


@case("Scan")
def scan(d):
    row = d.shape(0, 2)
    source, target = (d.int(-len(row) - 1, len(row)) for _ in range(2))
    x = np.moveaxis(d.plain([d.int(1, 3), *row], "f"), 0, source).copy()
    text = f"""y, rows = Scan<num_scan_inputs = 1, scan_input_axes = [{source}],
        scan_output_axes = [{target}], scan_input_directions = [{d.int(0, 1)}],
        scan_output_directions = [{d.int(0, 1)}], body = b (float[] v, float[] item)
        => (float[] next, float[] row) {{ next = Sub(item, v) row = Mul(next, item) }}>(first, x)"""
    return d.program(text, "y rows", x=x, first=d.plain(row, "f"))


@case("""SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    ConcatFromSequence""")
def sequence(d):
    shape, stacks = d.shape(1, 3), d.int(0, 1)
    axis = d.int(-len(shape) - stacks, len(shape) + stacks - 1)
    x, _ = tensor(d, shape)
    a, b = (d.wild(shape if stacks else resized(shape, axis, n), x.dtype) for n in d.ints(2, 0, 3))
    start = d.pick(
        "two = SequenceConstruct(x, a)",
        f"none = SequenceEmpty<dtype = {element_type(x.dtype)}>() "
        "one = SequenceInsert(none, x) two = SequenceInsert(one, a)",
    )
    text = f"""{start} three = SequenceInsert(two, b, into) n = SequenceLength(three)
        item = SequenceAt(three, at) rest = SequenceErase(three{d.pick("", ", out")})
        y = ConcatFromSequence<axis = {axis}, new_axis = {stacks}>(rest)"""
    into, at, out = (np.array(d.int(-n, 2), d.pick("i", "int64")) for n in (2, 3, 3))
    return d.program(text, "y n item", x=x, a=a, b=b, into=into, at=at, out=out)


@case("SplitToSequence")
def split(d):
    shape, sizes = d.shape(1, 3, empty=0), d.ints(d.int(0, 2), 0, 2) + [1]  # noqa: RUF005
    axis, given = d.axis(len(shape)), d.pick(None, sizes, d.int(1, 3))
    x = d.wild(resized(shape, axis, sum(sizes)), d.pick("f", "e", "int64", "O"))
    keep = 1 if given else d.int(0, 1)
    text = f"""parts = SplitToSequence<axis = {axis}, keepdims = {keep}>(x{", s" * bool(given)})
        n = SequenceLength(parts) y = SequenceAt(parts, at)"""
    return d.program(text, "y n", x=x, s=int64(given or 1), at=int64(d.int(-1, 0)))


@case("SequenceMap")
def mapped(d):
    text = """items = SequenceConstruct(x, a)
        sums = SequenceMap<body = b (float[] v, float[] w) => (float[] s) { s = Add(v, w) }>
            (items, k)
        y = SequenceAt(sums, at)"""
    rank = d.int(0, 3)
    x, a, k = (d.wild(d.shape(n, n), "f") for n in (rank, rank, 0))
    return d.program(text, x=x, a=a, k=k, at=int64(d.int(-2, 1)))


@case("Optional OptionalGetElement OptionalHasElement")
def optional(d):
    x, kind = tensor(d, d.shape())
    text = f"""some = Optional(x) none = Optional<type: type_proto = {kind}[]>()
        y = OptionalGetElement(some) yes = OptionalHasElement(some) no = OptionalHasElement(none)"""
    return d.program(text, "y yes no", x=x)
