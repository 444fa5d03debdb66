"""What `import graphspan` gives, and what it leaves alone."""

import inspect
import subprocess
import sys

import graphspan

HEAVY = {
    *("ray", "cupy", "numba", "onnx", "tensorflow", "absl"),
    *("yaml", "typer", "rich", "safetensors"),
}


def public_names(module=graphspan):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.ismodule(value) and name != "v1":  # That is graphspan over again.
            yield from public_names(value)


def test_import_loads_no_heavy_dependency():
    code = "import sys, graphspan; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numpy" in loaded
    assert loaded.isdisjoint(HEAVY)


def test_every_public_function_class_and_module_has_a_docstring():
    described = (inspect.isfunction, inspect.isclass, inspect.ismodule)
    names = {name: v for name, v in public_names() if any(test(v) for test in described)}
    assert "graphspan.nn.relu" in names
    assert [name for name, value in names.items() if not value.__doc__] == []
