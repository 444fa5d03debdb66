"""Compiling LLVM's text for this processor. Nothing else uses llvmlite."""

import ctypes
import functools
import weakref
from typing import Any

# Each group keeps its own code alive. These are kept for groups to come.
_MAX_KEPT = 64
# A longer text is compiled without optimising, which takes a fraction of the time.
_MAX_OPTIMISED_LINES = 2000

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p
)


# Only a thread that compiles frees these. To free one takes a lock that compiling holds.
_unused_engines: list[Any] = []


@functools.cache
def _this_processor(optimises: bool) -> Any:
    from llvmlite import binding as llvm

    # Where memory may not be executable, an engine says nothing, and the first call crashes.
    llvm.check_jit_execution()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2 * optimises,
        jit=True,
    )


@functools.cache
def converts_float16() -> bool:
    """Whether the processor does. If not, LLVM calls a function that the process may lack."""
    from llvmlite import binding as llvm

    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return is_arm or bool(llvm.get_host_cpu_features().get("f16c"))


@functools.lru_cache(_MAX_KEPT)
def compiled(source: str) -> Any:
    """The text's function `run`, whose code lasts as long as it does. It takes no GIL."""
    from llvmlite import binding as llvm

    _unused_engines.clear()
    machine = _this_processor(source.count("\n") <= _MAX_OPTIMISED_LINES)
    # The shared context would keep every constant that it ever saw.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        code = machine.emit_object(module)
    # An engine that only links is small. One that has compiled keeps most of a MiB.
    linker = llvm.Target.from_triple(machine.triple).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), linker)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address("run")
    if not address:
        raise RuntimeError("LLVM linked no function")
    run: Any = _SIGNATURE(address)
    weakref.finalize(run, _unused_engines.append, engine).atexit = False
    return run
