"""TensorBoard's messages. They come from tensorboardX, which is loaded at its first use."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any


def installed() -> bool:
    """Whether the `summaries` extra is installed."""
    return importlib.util.find_spec("tensorboardX") is not None


@contextlib.contextmanager
def _without_fatal_imports() -> Iterator[None]:
    """tensorboardX imports PyTorch if it can, which ends a process with no working directory."""
    with contextlib.ExitStack() as stack:
        try:
            os.getcwd()
        except FileNotFoundError:
            if "torch" not in sys.modules:
                sys.modules["torch"] = None  # type: ignore[assignment]
                stack.callback(sys.modules.pop, "torch")
        yield


def library(module: str) -> Any:
    """A module of tensorboardX. Raises ImportError."""
    try:
        with _without_fatal_imports():
            return importlib.import_module(f"tensorboardX.{module}")
    except ImportError as error:
        raise ImportError(
            f"writing summaries needs tensorboardX ({error}); "
            "install it with: pip install 'graphspan[summaries]'"
        ) from None


class Summary:
    """Makes the message for values that Python computed, to pass to `FileWriter.add_summary`.

    For example, `Summary(value=[Summary.Value(tag="reward", simple_value=3.5)])`.
    """

    def __new__(cls, **fields: Any) -> Any:
        return library("proto.summary_pb2").Summary(**fields)

    @staticmethod
    def Value(**fields: Any) -> Any:
        """One tagged value."""
        return library("proto.summary_pb2").Summary.Value(**fields)

    @staticmethod
    def FromString(serialized: bytes) -> Any:
        """The message for a fetched summary."""
        return library("proto.summary_pb2").Summary.FromString(serialized)
