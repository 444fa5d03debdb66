"""The dtypes that a float32 loop can read and write besides its own, and LLVM's text for that.

Inside the loop such a value is a float32. Each node's result is rounded to its own dtype, as NumPy
rounds it, so the bits stay those of the nodes one by one.
"""

from typing import NamedTuple


class Storage(NamedTuple):
    """{r} is the result, {0} the operand, {s} the stored type, and the rest as in `llvm_source`."""

    element: str
    size: int
    read: str
    write: str = ""


def _integer(bits: int, is_signed: bool) -> Storage:
    read = "{r} = %sitofp {s} {0} to {t}" % ("s" if is_signed else "u")
    # LLVM leaves a float that is out of range undefined, where NumPy gives some number.
    write = "{r}.any = fptosi {t} {0} to {i}\n{r}.n = freeze {i} {r}.any\n"
    # A float32 cannot hold every int32.
    write = write + "{r} = trunc {i} {r}.n to {s}" if bits < 32 else ""
    return Storage(f"i{bits}", bits // 8, read, write)


STORAGES = {
    "float16": Storage("half", 2, "{r} = fpext {s} {0} to {t}", "{r} = fptrunc {t} {0} to {s}"),
    "bfloat16": Storage(
        "i16",
        2,
        "{r}.low = zext {s} {0} to {i}\n{r}.high = shl {i} {r}.low, {sixteen}\n"
        "{r} = bitcast {i} {r}.high to {t}",
        "{r}.bits = bitcast {t} {0} to {i}\n{r}.kept = lshr {i} {r}.bits, {sixteen}\n"
        "{r}.odd = and {i} {r}.kept, {one}\n{r}.half = add {i} {r}.odd, {under_half}\n"
        "{r}.sum = add {i} {r}.bits, {r}.half\n{r}.nan = fcmp uno {t} {0}, {0}\n"
        "{r}.pick = select {b} {r}.nan, {i} {all_set}, {i} {r}.sum\n"
        "{r}.high = lshr {i} {r}.pick, {sixteen}\n{r} = trunc {i} {r}.high to {s}",
    ),
    "bool": Storage(
        "i8", 1, "{r}.set = icmp ne {s} {0}, zeroinitializer\n{r} = uitofp {b} {r}.set to {t}"
    ),
    **{f"int{bits}": _integer(bits, True) for bits in (8, 16, 32)},
    **{f"uint{bits}": _integer(bits, False) for bits in (8, 16)},
}
# The integers that those texts use.
NUMBERS = {"one": 1, "sixteen": 16, "under_half": 0x7FFF, "all_set": -1}
# The primitive that rounds a float32 to each dtype that a loop can write.
ROUNDINGS = {f"to_{name}": storage for name, storage in STORAGES.items() if storage.write}
