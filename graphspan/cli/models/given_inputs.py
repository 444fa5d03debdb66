"""`--input`: which array of which file goes to which of a model's inputs."""

from pathlib import Path

from graphspan._wording import quoted
from graphspan.cli.models.array_files import Contents, open_arrays
from graphspan.cli.models.feeding import as_meant, check_dtype
from graphspan.cli.models.signature import Model
from graphspan.cli.output import warn
from graphspan.graph.op import Array


def split_input(model: Model, argument: str) -> tuple[str | None, Path]:
    """The name in `NAME=FILE`, if there is one, and the file. Either may have a "=" of its own."""
    names = [name for name in model.declared if argument.startswith(f"{name}=")]
    if name := max(names, key=len, default=None):
        argument = argument[len(name) + 1 :]
    elif "=" in argument and not Path(argument).expanduser().exists():
        raise model.mismatch(f"the model has no input {argument.partition('=')[0]!r}")
    if not argument:
        raise model.mismatch("--input needs a file, as in --input NAME=x.npy")
    return name, Path(argument).expanduser()


def read_inputs(model: Model, arguments: list[str], *, complete: bool) -> dict[str, Array]:
    """The arrays of the needed inputs, in the model's order, with their dtypes checked.

    One that is given by name overrides that in an `.npz`. Raises OSError or ValueError, with
    `complete` also if an input is left without an array.
    """
    given = [split_input(model, argument) for argument in arguments]
    arrays: dict[str, Array] = {}
    for name, path in given:
        if name in arrays:
            raise ValueError(f"the input {name!r} is given twice")
        if name is not None:
            with open_arrays(path) as contents:
                arrays[name] = _named(model, name, path, contents)
    named = set(arrays)
    loose: list[tuple[Path, Array]] = []
    for path in (path for name, path in given if name is None):
        with open_arrays(path) as contents:
            found = {key: load for key, load in contents.items() if key and key in model.declared}
            if None in contents and path.stem in model.declared.keys() - named:
                found = {path.stem: contents[None]}
            elif not found and len(contents) == 1:
                loose += [(path, load()) for load in contents.values()]
                continue
            elif not found:
                raise model.mismatch(f"{_holds(path, contents)}, so no input is among them")
            elif extra := [key for key in contents if key not in found]:
                warn(f"ignoring {quoted(extra)} in {path}: the model has no such input")
            for key in found.keys() - named:
                if key in arrays:
                    raise ValueError(f"the input {key!r} is given twice, the second time in {path}")
                arrays[key] = found[key]()
    missing = [name for name in model.inputs if name not in arrays]
    if len(loose) == len(missing) == 1:
        arrays[missing.pop()] = loose[0][1]
    elif len(loose) == len(model.declared) - len(arrays) == 1:
        pass  # It is for the only input left, which is not needed.
    elif loose:
        path = loose[0][0]
        raise model.mismatch(f"cannot tell which input {path} is; write --input NAME={path}")
    if missing and complete:
        raise model.mismatch(
            f"nothing is given for {quoted(missing)}; add --input {missing[0]}=FILE.npy"
        )
    needed = {
        name: as_meant(port, arrays[name]) for name, port in model.inputs.items() if name in arrays
    }
    for name, array in needed.items():
        check_dtype(model, model.inputs[name], array)
    return needed


def _named(model: Model, name: str, path: Path, contents: Contents) -> Array:
    if name in contents:
        return contents[name]()
    if len(contents) != 1:
        raise model.mismatch(f"{_holds(path, contents)}, so there is none for the input {name!r}")
    [load] = contents.values()
    return load()


def _holds(path: Path, contents: Contents) -> str:
    return f"{path} holds the arrays {quoted(contents)}" if contents else f"{path} holds no arrays"
