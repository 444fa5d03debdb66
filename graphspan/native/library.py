"""Loading the compiled core. The layouts and numbers here are those of `core.h`."""

import ctypes
import enum
import functools
import importlib.util
import logging
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)

LAYOUT_VERSION = 10
LANES = 16
MAX_RANK = 8
LENT_BYTES = 1 << 18
# A `struct port` and a `struct ring` in words, and the word of a port that names its edge.
PORT_WORDS, PORT_EDGE, RING_WORDS = 16, 9, 6
# The word of a ring that points to its parcel, which `more` follows.
RING_PARCEL = 4
# A FIFO's `struct record`: the step, the iteration, and the sizes of its label and its elements.
RECORD = struct.Struct("=qqHH4x")
MAX_RECORD_BYTES = 36864


class Status(enum.IntEnum):
    """Why `gs_run` has returned."""

    FINISHED = 1
    PAUSED = enum.auto()
    CALLING = enum.auto()
    WAKING = enum.auto()
    SLEEPING = enum.auto()


class Opcode(enum.IntEnum):
    """What a `struct instruction` does."""

    NEST = 0
    PRODUCT = enum.auto()
    JUMP = enum.auto()
    JUMP_UNLESS = enum.auto()
    JUMP_BETWEEN = enum.auto()
    REPEAT = enum.auto()
    SWAP = enum.auto()
    SEND = enum.auto()
    RECEIVE = enum.auto()
    RELEASE = enum.auto()
    RECLAIM = enum.auto()
    JOB = enum.auto()
    CALL = enum.auto()
    FINISH = enum.auto()


class Job(NamedTuple):
    """A call of one of the core's kernels, but for where its C-contiguous operands are."""

    function: int
    words: Sequence[int]
    # Which word takes the number of threads.
    threads: int
    # For each input and then each output: which word points at its address.
    operands: Sequence[int]


class Fifo(ctypes.Structure):
    """One end of a FIFO."""

    _fields_ = (
        ("is_locked", ctypes.c_int64),
        ("records", ctypes.c_void_p),
        ("socket", ctypes.c_int64),
        ("is_shared", ctypes.c_int64),
        ("known_tail", ctypes.c_int64),
        ("spinner", ctypes.c_int64 * 2),
        ("sent_bytes", ctypes.c_int64),
    )


class Parcel(ctypes.Structure):
    """What the tensors of one edge have in common. It keeps its FIFO and its label alive."""

    _fields_ = (
        ("fifo", ctypes.POINTER(Fifo)),
        ("label", ctypes.c_char_p),
        ("key_size", ctypes.c_int64),
        ("label_size", ctypes.c_int64),
        ("nbytes", ctypes.c_int64),
    )


class Machine(ctypes.Structure):
    """One run of a program."""

    _fields_ = (
        ("instructions", ctypes.c_void_p),
        ("words", ctypes.c_void_p),
        ("slots", ctypes.c_void_p),
        ("rings", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("next", ctypes.c_int64),
        ("iteration", ctypes.c_int64),
        ("goes_backwards", ctypes.c_int64),
        ("spinner", ctypes.c_int64 * 2),
        ("step", ctypes.c_int64),
        ("patience_ns", ctypes.c_int64),
    )


def load(path: str) -> ctypes.CDLL:
    """Its functions release the GIL. Raises OSError."""
    library = ctypes.CDLL(path)
    library.gs_layout_version.restype = ctypes.c_int64
    if library.gs_layout_version() != LAYOUT_VERSION or ctypes.sizeof(ctypes.c_void_p) != 8:
        raise OSError("it was built from other source, or not for 64 bits")
    library.gs_run.argtypes = ctypes.c_void_p, ctypes.c_int64
    library.gs_inner_loop.argtypes = (ctypes.c_char_p,)
    library.gs_inner_loop.restype = ctypes.c_void_p
    library.gs_instruction_set.restype = ctypes.c_int64
    for kernel in library.gs_multiply, library.gs_attend, library.gs_quantize, library.gs_convert:
        kernel.restype = ctypes.c_bool
    pointer, word, flag = ctypes.c_void_p, ctypes.c_int64, ctypes.c_bool
    signatures: list[tuple[Any, ...]] = [
        (library.gs_move_windows, None, ctypes.c_char_p, pointer, pointer, flag),
        (library.gs_uniform, None, ctypes.c_char_p, pointer, word),
        (library.gs_fifo_bytes, word),
        (library.gs_fifo_connect, None, pointer, pointer, ctypes.c_int, flag),
        (library.gs_post, ctypes.c_int, pointer, word, word, ctypes.c_char_p, flag),
        (library.gs_fifo_flush, flag, pointer),
        (library.gs_take, flag, pointer, word, word, pointer, word),
        (library.gs_fifo_arm, flag, pointer),
        (library.gs_fifo_pop, word, pointer, pointer),
    ]
    for function, result, *arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return library


@functools.cache
def core() -> ctypes.CDLL | None:
    """The core that was built with the package. If there is none, this warns, once."""
    try:
        spec = importlib.util.find_spec("graphspan.native._core")
        if spec is None or spec.origin is None:
            raise OSError("it was not built")
        return load(spec.origin)
    except OSError as error:
        logger.warning(
            "loops and small transfers run in Python, and narrow products in NumPy, several times "
            "slower, since graphspan's native core cannot be used: %s. Install a C compiler, and "
            "then graphspan again.",
            error,
        )
        return None
