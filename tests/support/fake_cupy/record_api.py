"""The names and parameters of the real CuPy. Importing it needs no GPU.

To bring `api.txt` up to date, run this file where CuPy is installed.
"""

import inspect
import pathlib
import re

import numpy as np

FILE = pathlib.Path(__file__).with_name("api.txt")


def parameters(function):
    """As they would be written in a `def`, without defaults."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        # Cython puts the signature in the docstring.
        found = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
        if found is None:
            return "*args"
        return " ".join(part.partition("=")[0].split()[-1] for part in found[1].split(",") if part)
    bare = [p.replace(default=p.empty, annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1].replace(",", "")


def describe(cupy):
    """A line for each name that NumPy has too."""
    spaces = {
        "": (cupy, np),
        "fft.": (cupy.fft, np.fft),
        "linalg.": (cupy.linalg, np.linalg),
        "lib.stride_tricks.": (cupy.lib.stride_tricks, np.lib.stride_tricks),
        "ndarray.": (cupy.ndarray, np.ndarray),
    }
    for prefix, (theirs, numpys) in spaces.items():
        for name in sorted(set(dir(theirs)) & set(dir(numpys))):
            value = getattr(theirs, name)
            if name.startswith("_") or inspect.ismodule(value):
                continue
            if isinstance(value, cupy.ufunc):
                yield f"{prefix}{name} ufunc"
            elif value is getattr(numpys, name):
                yield f"{prefix}{name} same"
            elif value is cupy.matmul:
                yield f"{prefix}{name} function x1 x2 / * out dtype"
            elif callable(value) and not isinstance(value, type):
                yield f"{prefix}{name} function {parameters(value).removeprefix('self')}"


def lines(cupy):
    return [" ".join(line.split()) for line in describe(cupy)]


if __name__ == "__main__":
    import cupy

    FILE.write_text("\n".join([f"# CuPy {cupy.__version__}", *lines(cupy), ""]))
