"""The LLVM text of a group's loop.

The loop takes a block at a time: a row, or a part of one that fits the level 1 cache. Arithmetic
runs in stages, which keep each element in a register. Whatever IEEE 754 does not define to the bit
is a call of NumPy's own inner loop, on the block, between two stages.

The text defines `run(start, stop, geometry, arguments)`, for that range of the flattened shape.
`geometry` has 64-bit integers: the elements of a block, the bytes from one buffer to the next, the
dimensions, and each array's strides. `arguments` has the address of each array, that of the
buffers, and each scalar as a float64. So one text serves all sizes that broadcast alike.
"""

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphspan.worker.fusion.llvm_types import NUMBERS, ROUNDINGS, STORAGES, Storage
from graphspan.worker.fusion.numpy_loops import caller_source
from graphspan.worker.fusion.symbols import Primitive

# A long chain of arithmetic waits for its own results, unless more elements go through it at once.
# But what is left of a block goes one element at a time, so only long blocks get the wider vector.
_VECTOR_BYTES, _WIDE_VECTOR_BYTES = 64, 128
# LLVM's time grows faster than the length of a stage, or of a run of calls.
_MAX_STAGE = 96

# {r} is the result, {t} its type, {i} and {b} the like types of 32-bit integers and of booleans.
_EXTREME = (
    "{r}.wins = fcmp %s {t} {0}, {1}\n{r}.pick = select {b} {r}.wins, {t} {0}, {t} {1}\n"
    "{r}.nan = fcmp uno {t} {0}, {0}\n{r} = select {b} {r}.nan, {t} {0}, {t} {r}.pick"
)
_INLINE = {
    "add": "{r} = fadd {flags} {t} {0}, {1}",
    "subtract": "{r} = fsub {flags} {t} {0}, {1}",
    "multiply": "{r} = fmul {flags} {t} {0}, {1}",
    "divide": "{r} = fdiv {t} {0}, {1}",
    "negative": "{r} = fneg {t} {0}",
    "absolute": "{r} = call {t} @llvm.fabs.{suffix}({t} {0})",
    "sqrt": "{r} = call {t} @llvm.sqrt.{suffix}({t} {0})",
    "rint": "{r} = call {t} @llvm.rint.{suffix}({t} {0})",
    "copy": "{r} = bitcast {t} {0} to {t}",
    # Of two zeros, these give the second.
    "maximum": _EXTREME % "ogt",
    "minimum": _EXTREME % "olt",
    # The float32 2 ** n, for the n in the operand's lowest bits.
    "as_exponent": (
        "{r}.n = bitcast {t} {0} to {i}\n{r}.biased = add {i} {r}.n, {bias}\n"
        "{r}.bits = shl {i} {r}.biased, {shift}\n{r} = bitcast {i} {r}.bits to {t}"
    ),
}
_INTRINSICS = """
declare {t} @llvm.fabs.{suffix}({t})
declare {t} @llvm.rint.{suffix}({t})
declare {t} @llvm.sqrt.{suffix}({t})"""

_CALLED = {"exp", "log", "tanh", "sin", "cos"}
_REDUCED = {"row_sum": "add", "row_mean": "add", "row_max": "maximum", "row_min": "minimum"}
PRIMITIVES = frozenset({"fill", *_INLINE, *ROUNDINGS, *_CALLED, *_REDUCED})


class LoopSource:
    """`text` is the module, and `buffers` says how many it needs, of one block each.

    `arrays` has the values that are loaded or stored, each with whether it varies along each axis.
    `foreign` names the dtype of those that do not have the loop's. Unless `exact`, a product and a
    sum may be rounded once.
    """

    def __init__(
        self,
        primitives: Sequence[Primitive],
        dtype: np.dtype[Any],
        arrays: Mapping[int, Sequence[bool]],
        scalars: Sequence[int],
        exact: bool,
        foreign: Mapping[int, str],
        has_long_blocks: bool,
    ) -> None:
        self.buffers = 0
        self._storages = {value: STORAGES[name] for value, name in foreign.items()}
        self._dtype, self._flags = dtype, "" if exact else "contract"
        self._type = "float" if dtype.itemsize == 4 else "double"
        self._lanes = (_WIDE_VECTOR_BYTES if has_long_blocks else _VECTOR_BYTES) // dtype.itemsize
        self._types = {lanes: self._spellings(lanes) for lanes in (1, self._lanes)}
        self._slots = {value: len(arrays) + 1 + index for index, value in enumerate(scalars)}
        self._last_use = {value: at for at, p in enumerate(primitives) for value in p.operands}
        self._lines: list[str] = []
        self._called: set[str] = set()
        # A value is the same all over a block, or is in memory, or is in the stage to come.
        self._uniform: dict[int, str] = {}
        self._stage: dict[int, Primitive] = {}
        self._idle: list[str] = []
        self._places = {value: f"%p{index}" for index, value in enumerate(arrays)}
        made = {primitive.result for primitive in primitives}
        self._homes = {v: self._places[v] for v in arrays if v not in made and arrays[v][-1]}
        for at, primitive in enumerate(primitives):
            self._add(at, primitive)
        self._end_stage(len(primitives))
        self.text = "\n".join([*self._declarations(), *self._function(list(arrays.values()))])

    def _spellings(self, lanes: int) -> dict[str, str]:
        def of(element: str) -> str:
            return element if lanes == 1 else f"<{lanes} x {element}>"

        def whole(number: int) -> str:
            return str(number) if lanes == 1 else f"<{', '.join([f'i32 {number}'] * lanes)}>"

        suffix = f"v{lanes}" * (lanes > 1) + f"f{8 * self._dtype.itemsize}"
        types = {"t": of(self._type), "i": of("i32"), "b": of("i1"), "suffix": suffix}
        numbers = {name: whole(n) for name, n in {"bias": 127, "shift": 23, **NUMBERS}.items()}
        return {**types, **numbers, "flags": self._flags, "of": of("%s")}

    def _converted(self, text: str, storage: Storage, operand: str, lanes: int) -> str:
        """Add the lines of `storage.read` or `storage.write`, and return their result."""
        name, types = self._new_name(), self._types[lanes]
        self._lines.append(text.format(operand, r=name, s=types["of"] % storage.element, **types))
        return name

    def _computed(self, primitive: str, operands: Sequence[str], lanes: int) -> str:
        if storage := ROUNDINGS.get(primitive):
            stored = self._converted(storage.write, storage, operands[0], lanes)
            return self._converted(storage.read, storage, stored, lanes)
        name = self._new_name()
        self._lines.append(_INLINE[primitive].format(*operands, r=name, **self._types[lanes]))
        return name

    def _place(self, value: int, home: str, index: str, lanes: int) -> tuple[str, str]:
        """The type of so many of the value's elements in memory, and a pointer to them."""
        element, size = self._storages.get(value, (self._type, self._dtype.itemsize))[:2]
        name = self._new_name()
        self._lines.append(f"{name} = getelementptr {element}, ptr {home}, i64 {index}")
        return self._types[lanes]["of"] % element, f"ptr {name}, align {size}"

    def _load(self, value: int, home: str, index: str, lanes: int) -> str:
        (kind, pointer), name = self._place(value, home, index, lanes), self._new_name()
        self._lines.append(f"{name} = load {kind}, {pointer}")
        storage = self._storages.get(value)
        return self._converted(storage.read, storage, name, lanes) if storage else name

    def _store(self, value: int, name: str, home: str, index: str, lanes: int) -> None:
        if storage := self._storages.get(value):
            name = self._converted(storage.write, storage, name, lanes)
        kind, pointer = self._place(value, home, index, lanes)
        self._lines.append(f"store {kind} {name}, {pointer}")

    def _declarations(self) -> list[str]:
        lines = ["declare i64 @llvm.umin.i64(i64, i64)"]
        lines += [_INTRINSICS.format(**types) for types in self._types.values()]
        return lines + [caller_source(name, self._dtype) for name in sorted(self._called)]

    def _function(self, arrays: Sequence[Sequence[bool]]) -> list[str]:
        rank = len(arrays[0]) if arrays else 1
        lines = [
            "define void @run(i64 %start, i64 %stop, ptr %geometry, ptr %arguments) nounwind {"
        ]
        lines += ["entry:", f"%cell = alloca {self._type}", f"%spare = alloca {self._type}"]
        numbers = ["%width", "%pitch", *(f"%d{axis}" for axis in range(rank))]
        numbers += [f"%s{k}.{axis}" for k in range(len(arrays)) for axis in range(rank)]
        for index, name in enumerate(numbers):
            lines += _read(name, "i64", "%geometry", index)
        for k, name in enumerate([*(f"%a{k}" for k in range(len(arrays))), "%b0"]):
            lines += _read(name, "ptr", "%arguments", k)
        lines += [
            f"%b{k} = getelementptr i8, ptr %b{k - 1}, i64 %pitch" for k in range(1, self.buffers)
        ]
        lines += ["br label %block", "block:", "%at = phi i64 [%start, %entry], [%next, %end]"]
        rest = "%at"
        for axis in range(rank - 1, 0, -1):
            lines += [
                f"%i{axis} = urem i64 {rest}, %d{axis}",
                f"%q{axis} = udiv i64 {rest}, %d{axis}",
            ]
            rest = f"%q{axis}"
        lines += [
            f"%i0 = add i64 {rest}, 0",
            f"%in_row = sub i64 %d{rank - 1}, %i{rank - 1}",
            "%in_range = sub i64 %stop, %at",
            "%left = call i64 @llvm.umin.i64(i64 %in_row, i64 %in_range)",
            "%n = call i64 @llvm.umin.i64(i64 %left, i64 %width)",
            f"%in_vectors = and i64 %n, {-self._lanes}",
        ]
        for k, varies in enumerate(arrays):
            pointer = f"%a{k}"
            for axis in itertools.compress(range(rank), varies):
                lines.append(f"%o{k}.{axis} = mul i64 %i{axis}, %s{k}.{axis}")
                lines.append(f"%a{k}.{axis} = getelementptr i8, ptr {pointer}, i64 %o{k}.{axis}")
                pointer = f"%a{k}.{axis}"
            lines.append(f"%p{k} = getelementptr i8, ptr {pointer}, i64 0")
        lines += [*self._lines, "br label %end", "end:", "%next = add i64 %at, %n"]
        lines += ["%more = icmp ult i64 %next, %stop", "br i1 %more, label %block, label %done"]
        return [*lines, "done:", "ret void", "}"]

    def _new_name(self) -> str:
        """By position, so that groups which differ only in their values' numbers share a text."""
        return f"%v{len(self._lines)}"

    def _add(self, at: int, primitive: Primitive) -> None:
        name, result, operands, constant = primitive
        for value in operands:
            if not (value in self._uniform or value in self._homes or value in self._stage):
                self._load_uniform(value)
        if name == "fill":
            bits = struct.pack(">d", self._dtype.type(constant))
            self._uniform[result] = f"0x{bits.hex()}"
        elif all(value in self._uniform for value in operands):
            self._compute_uniform(primitive)
        elif name in _INLINE or name in ROUNDINGS:
            self._stage[result] = primitive
            if len(self._stage) >= _MAX_STAGE:
                self._end_stage(at + 1)
        else:
            self._end_stage(at)
            source = self._homes[operands[0]]
            if name in _CALLED:
                self._call(name, source, self._house(result), "%n")
            else:
                self._reduce(name, source, result)
            self._release(operands, at + 1)
        if result in self._uniform and result in self._places:
            self._store(result, self._uniform[result], self._places[result], "0", 1)

    def _load_uniform(self, value: int) -> None:
        name = self._uniform[value] = self._new_name()
        if value in self._places:
            self._uniform[value] = self._load(value, self._places[value], "0", 1)
        elif self._type == "double":
            self._lines += _read(name, "double", "%arguments", self._slots[value])
        else:
            self._lines += _read(f"{name}.wide", "double", "%arguments", self._slots[value])
            self._lines.append(f"{name} = fptrunc double {name}.wide to float")

    def _compute_uniform(self, primitive: Primitive) -> None:
        operands = [self._uniform[value] for value in primitive.operands]
        name = self._uniform[primitive.result] = self._new_name()
        if primitive.name in _INLINE or primitive.name in ROUNDINGS:
            self._uniform[primitive.result] = self._computed(primitive.name, operands, 1)
        else:
            self._lines.append(f"store {self._type} {operands[0]}, ptr %spare")
            self._call(primitive.name, "%spare", "%cell", "1")
            self._lines.append(f"{name} = load {self._type}, ptr %cell")

    def _call(self, ufunc: str, first: str, second: str, count: str) -> None:
        self._called.add(ufunc)
        self._lines.append(f"call void @numpy.{ufunc}(ptr {first}, ptr {second}, i64 {count})")
        if len(self._lines) % _MAX_STAGE == 0:
            label = self._new_name()
            self._lines += [f"br label {label}", f"{label[1:]}:"]

    def _reduce(self, kind: str, row: str, result: int) -> None:
        """As NumPy does: a sum starts from zero, and an extreme from the first element."""
        name, number, lines = self._new_name(), self._type, self._lines
        if _REDUCED[kind] == "add":
            lines.append(f"store {number} 0.0, ptr %cell")
            self._call("add", "%cell", row, "%n")
        else:
            lines.append(f"{name}.first = load {number}, ptr {row}")
            lines.append(f"store {number} {name}.first, ptr %cell")
            lines.append(f"{name}.rest = getelementptr {number}, ptr {row}, i64 1")
            lines.append(f"{name}.n = sub i64 %n, 1")
            self._call(_REDUCED[kind], "%cell", f"{name}.rest", f"{name}.n")
        lines.append(f"{name} = load {number}, ptr %cell")
        if kind == "row_mean":
            lines.append(f"{name}.count = uitofp i64 %n to {number}")
            lines.append(f"{name}.mean = fdiv {number} {name}, {name}.count")
            name += ".mean"
        self._uniform[result] = name

    def _house(self, value: int) -> str:
        """Give the value a place in memory: its array, or else a buffer."""
        if value not in self._places and not self._idle:
            self._idle.append(f"%b{self.buffers}")
            self.buffers += 1
        self._homes[value] = self._places.get(value) or self._idle.pop()
        return self._homes[value]

    def _release(self, values: Sequence[int], at: int) -> None:
        """Free the buffers of those that no primitive uses from `at` on."""
        for value in values:
            if value in self._homes and value not in self._places and self._last_use[value] < at:
                self._idle.append(self._homes.pop(value))

    def _end_stage(self, at: int) -> None:
        """Write the loops for the arithmetic that came before the primitive `at`."""
        if not self._stage:
            return
        used = dict.fromkeys(value for p in self._stage.values() for value in p.operands)
        loaded = {value: self._homes[value] for value in used if value in self._homes}
        # Every load of an element comes before its stores, so a stage can work in place.
        self._release(list(loaded), at)
        kept = [v for v in self._stage if v in self._places or self._last_use.get(v, 0) >= at]
        stored = {value: self._house(value) for value in kept}
        uniform = [value for value in used if value in self._uniform]
        self._loop(self._lanes, "0", "%in_vectors", uniform, loaded, stored)
        self._loop(1, "%in_vectors", "%n", uniform, loaded, stored)
        self._stage = {}

    def _loop(
        self,
        lanes: int,
        start: str,
        stop: str,
        uniform: Sequence[int],
        loaded: Mapping[int, str],
        stored: Mapping[int, str],
    ) -> None:
        types, lines, loop = self._types[lanes], self._lines, self._new_name()
        kind, label = types["t"], loop[1:]
        lines += [f"br label {loop}.before", f"{label}.before:"]
        names = {value: self._uniform[value] for value in uniform}
        for value in uniform if lanes > 1 else ():
            one, name = f"{self._type} {names[value]}", self._new_name()
            lines.append(f"{name}.one = insertelement {kind} poison, {one}, i64 0")
            everywhere = f"{kind} poison, {types['i']} zeroinitializer"
            lines.append(f"{name} = shufflevector {kind} {name}.one, {everywhere}")
            names[value] = name
        lines.append(f"{loop}.any = icmp ult i64 {start}, {stop}")
        lines += [f"br i1 {loop}.any, label {loop}.body, label {loop}.after", f"{label}.body:"]
        lines.append(f"{loop}.i = phi i64 [{start}, {loop}.before], [{loop}.next, {loop}.body]")
        for value, home in loaded.items():
            names[value] = self._load(value, home, f"{loop}.i", lanes)
        for name, result, operands, _ in self._stage.values():
            names[result] = self._computed(name, [names[value] for value in operands], lanes)
        for value, home in stored.items():
            self._store(value, names[value], home, f"{loop}.i", lanes)
        lines.append(f"{loop}.next = add i64 {loop}.i, {lanes}")
        lines.append(f"{loop}.more = icmp ult i64 {loop}.next, {stop}")
        lines += [f"br i1 {loop}.more, label {loop}.body, label {loop}.after", f"{label}.after:"]


def _read(name: str, kind: str, table: str, index: int) -> list[str]:
    """The lines that load one of a table's 8-byte entries."""
    return [
        f"{name}.at = getelementptr i64, ptr {table}, i64 {index}",
        f"{name} = load {kind}, ptr {name}.at, align 1",
    ]
