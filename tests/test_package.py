"""What `import graphspan` gives, and what it leaves alone."""

import inspect
import subprocess
import sys

import pytest

import graphspan

HEAVY = {
    *("ray", "cupy", "numba", "llvmlite", "onnx", "tensorflow", "absl"),
    *("yaml", "typer", "rich", "safetensors"),
}


def public_names(module=graphspan):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value) and name != "v1":  # That is graphspan over again.
            yield from public_names(value)


def printed_by(code):
    """The words that the code prints in a new process."""
    command = [sys.executable, "-c", f"import sys, graphspan as gs; {code}"]
    return set(subprocess.check_output(command, text=True).split())


def test_a_name_is_imported_at_its_first_use_with_all_that_it_needs():
    assert "numpy" not in printed_by("print(*sys.modules)")
    assert "graphspan.master" not in printed_by("gs.Session; print(*sys.modules)")
    assert printed_by("x = gs.constant([2]); print(gs.Session().run(-x[0] + 5))") == {"3"}
    with pytest.raises(subprocess.CalledProcessError) as failure:
        subprocess.check_output(
            [sys.executable, "-c", "import graphspan as gs; gs.constant(1).eval()"],
            stderr=subprocess.STDOUT,
        )
    assert b"there is no default session" in failure.value.output


def test_the_catalogue_finds_every_op():
    show = "from graphspan.graph.op import OPS; print(*OPS)"
    listed = printed_by(f"from graphspan.ops.catalogue import *; load_all_ops(); {show}")
    assert "MatMul" in listed
    assert printed_by(f"from graphspan import *; {show}") <= listed


def test_import_loads_no_heavy_dependency():
    loaded = printed_by("from graphspan import *; print(*sys.modules)")
    assert "numpy" in loaded
    assert loaded.isdisjoint(HEAVY)


def test_every_public_function_class_and_module_has_a_docstring():
    described = (inspect.isfunction, inspect.isclass, inspect.ismodule)
    names = {name: v for name, v in public_names() if any(test(v) for test in described)}
    assert "graphspan.nn.relu" in names
    assert [name for name, value in names.items() if not value.__doc__] == []


def test_every_public_method_and_property_has_a_docstring():
    members = {
        f"{name}.{attribute}": getattr(kind, attribute)
        for name, kind in public_names()
        if inspect.isclass(kind)
        for base in kind.__mro__
        if base.__module__.startswith("graphspan")
        for attribute, member in vars(base).items()
        if not attribute.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property))
    }
    assert "graphspan.Tensor.shape" in members
    assert [name for name, member in members.items() if not member.__doc__] == []
