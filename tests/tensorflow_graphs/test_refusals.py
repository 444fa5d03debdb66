"""Damaged, oversized and unsupported graphs end in a clear error, and run nothing."""

import contextlib
import random
import shutil
import tracemalloc
import warnings

import pytest
from support.tensorflow_graphs import DATA, node, op_cases

import graphspan as gs
from graphspan.tensorflow import schemas
from graphspan.tensorflow.graphs.reading.faults import MAX_NESTING

X = node("x", "Placeholder", dtype="type: DT_FLOAT")


@pytest.fixture
def load(tmp_path, fresh_graph):
    def load(content):
        file = tmp_path / "graph.pb"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return gs.import_tensorflow(file)

    return load


def constant(dims, content):
    shape = " ".join(f"dim {{ size: {length} }}" for length in dims)
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {shape} }} {content} }}"
    return node("c", "Const", value=value) + node("y", "Neg", "c")


def call(name, function, argument, keyword="node_def"):
    return node(
        name, "PartitionedCall", argument, keyword=keyword, f=f'func {{ name: "f{function}" }}'
    )


def calls(count, body):
    """The graph calls f0. `body(n)` is the nodes of fn, which lead from `a` to `b`."""
    ends = 'input_arg { name: "a" } output_arg { name: "r" } } ret { key: "r" value: "b:output:0" }'
    functions = (f'function {{ signature {{ name: "f{n}" {ends} {body(n)} }}' for n in range(count))
    return X + call("y", 0, "x", "node") + f"library {{ {' '.join(functions)} }}"


def chain(count, twice=False):
    def body(n):
        if n == count - 1:
            return node("b", "Neg", "a", keyword="node_def")
        return call("c", n + 1, "a") * twice + call("b", n + 1, "c:output:0" if twice else "a")

    return calls(count, body)


def frames(count):
    enters = (
        node(f"x{n + 1}", "Enter", f"x{n or ''}", frame_name=f's: "{n}"') for n in range(count)
    )
    return X + "".join(enters)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (constant([1 << 20, 1 << 20], "float_val: 1"), "more than 4 GiB"),
        (constant([1 << 40, 1 << 40, 0], ""), "which is impossible"),
        (constant([-1], "float_val: 1"), "which is impossible"),
        (constant([1 << 28], 'tensor_content: "abcd"'), "but holds 4 bytes"),
        (constant([1], "float_val: [1, 2]"), "but lists 2 elements"),
        (constant([1] * 65, ""), "65 dimensions"),
        (X + node("y", "Unpack", "x", num=f"i: {1 << 30}"), "more than 65,536 outputs"),
        (calls(2, lambda n: call("b", 1 - n, "a")), "'f0' is recursive"),
        (calls(1, lambda n: call("b", 7, "a")), "a function 'f7', which it does not have"),
        (chain(MAX_NESTING + 1), "calls nest more than 40 deep"),
        (chain(30, twice=True), "more than 1,000,000 nodes"),
        (frames(MAX_NESTING + 1), "loops nest more than 40 deep"),
        (X + node("y", "Neg", "gone"), "a node 'gone', which it does not have"),
        (X + node("y", "Neg", "x:1"), "'x:1', which is not defined"),
        (
            node("a", "Neg", "b") + node("b", "Neg", "a") + node("y", "Neg", "a"),
            "depends on itself",
        ),
        (X + X, "two nodes are named 'x'"),
        (X + "node { attr { value { func { " * 200, "nest more than 100 deep"),
        ("", "it has no nodes"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_file_and_takes_no_memory(text, cause, load):
    load(X + node("y", "Neg", "x"))  # The importer's own modules do not count.
    tracemalloc.start()
    try:
        with pytest.raises(gs.errors.DataLossError, match=f"graph.pb' .*{cause}"):
            load(text)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_calls_may_nest_up_to_the_limit(load):
    model = load(chain(MAX_NESTING))
    with gs.Session() as session:
        assert session.run(model.outputs, {model.inputs["x"]: 2}) == {"y": -2}


def test_a_constant_that_repeats_its_last_element_is_filled_by_the_step(load):
    assert load(constant([1 << 29], "float_val: 1")).output_dims == {"y": (1 << 29,)}
    model = load(constant([2, 10000], "float_val: [1, 2, 3]"))
    with gs.Session() as session:
        assert session.run(model.outputs["y"]).reshape(-1).tolist() == [-1, -2] + [-3] * 19998


def test_missing_ops_are_listed_once_each_and_nothing_is_built(load):
    text = calls(1, lambda n: node("b", "Zeta", "a", keyword="node_def"))
    text += node("z", "Zeta", "x") + node("p", "PyFunc", "x") + node("w", "WriteFile", "x", "x")
    with pytest.raises(ValueError, match="3 ops that graphspan lacks") as caught:
        load(text)
    assert str(caught.value).splitlines()[1:4] == [
        "  PyFunc: 1 node, such as 'p'; code in a file is never run",
        "  WriteFile: 1 node, such as 'w'",
        "  Zeta: 2 nodes, such as 'z'",
    ]
    assert not gs.get_default_graph().get_operations()


def test_a_node_that_cannot_be_converted_is_named_with_its_callers(load):
    with pytest.raises(
        ValueError, match=r"Cast node 'b': .*'DstT'\n  inside PartitionedCall node 'y'"
    ):
        load(calls(1, lambda n: node("b", "Cast", "a", keyword="node_def")))


def test_a_stored_gradient_of_nested_loops_says_what_to_do_instead(load):
    kept = node("kept", "EmptyTensorList", "x", "x", element_dtype="type: DT_VARIANT")
    with pytest.raises(ValueError, match=r"'kept': .*gradient of nested loops.*gs\.gradients"):
        load(X + kept + node("y", "TensorListLength", "kept"))


@pytest.mark.parametrize("name", ["loop.pb", "loop.pbtxt"])
def test_a_truncated_graph_gives_its_offset(name, load):
    with pytest.raises(gs.errors.DataLossError, match=r"graph.pb' is damaged at offset \d+"):
        load((DATA / name).read_bytes()[:3001])
    with pytest.raises(gs.errors.DataLossError, match="offset"):
        gs.GraphDef().ParseFromString((DATA / name).read_bytes()[:3001])


def with_changed_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.randbytes(1)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def change_a_node(graph_def, rng):
    """Damage that still parses."""
    lists = [graph_def.node, *(own.node_def for own in graph_def.library.function)]
    nodes = rng.choices(lists, [len(own) for own in lists])[0]
    victim, other = rng.choice(nodes), rng.choice(nodes)
    key = rng.choice([*sorted(victim.attr), "axis"])
    kind = rng.randrange(7)
    if kind == 0:
        victim.op = other.op
    elif kind == 1 and victim.input:
        victim.input[rng.randrange(len(victim.input))] = rng.choice([*other.input, other.name])
    elif kind == 2:
        victim.input[:] = rng.choice(
            [victim.input[1:], victim.input[::-1], [*victim.input, f"^{other.name}"]]
        )
    elif kind == 3:
        victim.attr.pop(key, None)
    elif kind == 4 and other.attr:
        victim.attr[key].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
    elif kind == 5 and "value" in victim.attr:
        victim.attr["value"].tensor.int_val[:] = [rng.choice([-7, 0, 2**31 - 1])]
    else:
        victim.attr[key].i = rng.choice([-1, 0, 7, 1 << 31, 1 << 62])


@contextlib.contextmanager
def imports_or_is_refused():
    refusals = gs.errors.DataLossError, gs.errors.NotFoundError, ValueError
    with gs.Graph().as_default(), warnings.catch_warnings(), contextlib.suppress(*refusals):
        warnings.simplefilter("ignore")
        yield


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, slow))]


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_a_mutated_model_imports_or_is_refused(seed, tmp_path):
    rng = random.Random(seed)
    shutil.copytree(DATA, tmp_path, dirs_exist_ok=True)
    for name, kind, graph_of in [
        ("loop.pb", schemas.GraphDef, lambda own: own),
        ("lstm/saved_model.pb", schemas.SavedModel, lambda own: own.meta_graphs[0].graph_def),
        ("v1/saved_model.pb", schemas.SavedModel, lambda own: own.meta_graphs[0].graph_def),
        ("momentum.meta", schemas.MetaGraphDef, lambda own: own.graph_def),
    ] * 6:
        data = (DATA / name).read_bytes()
        change_a_node(graph_of(message := kind.FromString(data)), rng)
        for mutated in (with_changed_bytes(data, rng), message.SerializeToString()):
            (tmp_path / name).write_bytes(mutated)
            with imports_or_is_refused():
                is_meta = kind is schemas.MetaGraphDef
                (gs.train.import_meta_graph if is_meta else gs.import_tensorflow)(tmp_path / name)


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_a_mutated_op_imports_or_is_refused(seed):
    rng = random.Random(seed)
    for case in op_cases(DATA).values():
        change_a_node(graph_def := schemas.GraphDef.FromString(bytes.fromhex(case["graph"])), rng)
        with imports_or_is_refused():
            gs.import_graph_def(graph_def)
