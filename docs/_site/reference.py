"""Writes the pages of `reference/generated/`, from `__all__` and from the command's help.

Each public module gets a page, and the top level one for each topic. An object with several public
names is described under the first, and the others link to it.
"""

import inspect
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from sphinx.application import Sphinx

import graphspan

# The topic of a top-level name, by the package that defines it. The first match counts.
_TOPICS = {
    "Arrays": ("numpy",),
    "Sessions and options": ("session", "protocol"),
    "Clusters": ("cluster",),
    "Plans and cost models": ("tracing",),
    "ONNX models": ("onnx",),
    "Graphs, tensors and dtypes": ("graph", "ops.base"),
    "Variables": ("ops.variables", "ops.state", "train"),
    "Gradients": ("autodiff",),
    "Control flow and checks": ("ops.control",),
    "Array ops": ("ops.array", "ops.indexing"),
    "Math ops": ("ops.math", "ops.linalg", "ops.nn"),
    "Data files": ("ops.io.inputs",),
    "Random ops": ("ops.random",),
    "Old spellings": ("compat",),
    "Other names": ("",),
}
# Constants that are shown with their value. Two equal ones are not aliases.
_Plain = int | str | None


def _topic(value: object) -> str:
    package = getattr(value, "__module__", "").removeprefix("graphspan.")
    return next(topic for topic, packages in _TOPICS.items() if package.startswith(packages))


def _heading(title: str, rule: str = "=") -> str:
    return f"{title}\n{rule * len(title)}\n\n"


def _public_modules() -> Iterator[tuple[str, ModuleType]]:
    """Each module with its shortest public name, from the top level down."""
    waiting, seen = deque([("graphspan", graphspan)]), {graphspan}
    while waiting:
        path, module = waiting.popleft()
        yield path, module
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value) and value not in seen:
                seen.add(value)
                waiting.append((f"{path}.{name}", value))


def _class_entry(name: str, value: type, public: set[int]) -> str:
    """A public base class is linked to. The members of an internal one are shown here."""
    bases = value.__mro__[1:]
    linked = [base for base in bases if id(base) in public]
    foreign = [base for base in bases if not base.__module__.startswith("graphspan")]
    stops = ", ".join(base.__name__ for base in linked + foreign)
    text = f".. autoclass:: {name}\n   :inherited-members: {stops}\n"
    return text + ("   :show-inheritance:\n\n" if linked else "\n")


def _entry(name: str, value: object, public: set[int]) -> str:
    if inspect.isclass(value):
        return _class_entry(name, value, public)
    if inspect.isroutine(value):
        return f".. autofunction:: {name}\n\n"
    shown = f"   :value: {value!r}\n" if isinstance(value, _Plain) else ""
    return f".. py:data:: {name}\n   :type: {type(value).__name__}\n{shown}\n"


def _api_pages() -> dict[str, str]:
    """The text of each page, by its name."""
    pages: dict[str, str] = {}
    modules = dict(_public_modules())
    public = {id(getattr(module, name)) for module in modules.values() for name in module.__all__}
    first_names = {id(module): path for path, module in modules.items()}
    for path, module in modules.items():
        entries, aliases = defaultdict(str), defaultdict(str)
        for name in sorted(module.__all__, key=str.lower):
            value, full_name = getattr(module, name), f"{path}.{name}"
            title = _topic(value) if module is graphspan else path
            plain = isinstance(value, _Plain)
            first = full_name if plain else first_names.setdefault(id(value), full_name)
            if first != full_name:
                aliases[title] += f"* ``{name}`` is :py:obj:`{first}`\n"
            elif not inspect.ismodule(value):
                entries[title] += _entry(name, value, public)
        for title in _TOPICS if module is graphspan else [path]:
            text = _heading(title)
            if module is not graphspan:
                text += f".. py:module:: {path}\n\n{inspect.getdoc(module)}\n\n"
            text += f".. py:currentmodule:: {path}\n\n{entries[title]}"
            if aliases[title]:
                text += _heading("Aliases", "-") + aliases[title]
            pages[title.lower().replace(",", "").replace(" ", "-")] = text
    return pages


def _command_help() -> str:
    command = [sys.executable, "-m", "typer", "graphspan.cli", "utils", "docs", "--name=graphspan"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir, "reference", "generated")
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    pages = _api_pages()
    for name, text in pages.items():
        (folder / f"{name}.rst").write_text(text)
    contents = "".join(f"   generated/{name}\n" for name in pages)
    added = {
        "reference/api": f"```{{eval-rst}}\n.. toctree::\n   :maxdepth: 1\n\n{contents}```\n",
        # Its first heading gives way to the page's own.
        "reference/commands": _command_help().partition("\n")[2],
    }

    def complete(app: Sphinx, page: str, source: list[str]) -> None:
        source[0] += "\n" + added.get(page, "")

    app.connect("source-read", complete)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", _write_pages)
