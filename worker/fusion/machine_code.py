"""Compiling LLVM's text for this processor. Nothing else uses llvmlite."""

import ctypes
import functools
from typing import Any

# Each group keeps its own code alive. These are kept for groups to come.
_MAX_KEPT = 64
# A longer text is compiled without optimising, which takes a fraction of the time.
_MAX_OPTIMISED_LINES = 2000

_SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_char_p
)


@functools.lru_cache(_MAX_KEPT)
def compiled(source: str) -> Any:
    """The text's function `run`, whose code is freed with it. Both run without the GIL."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2 if source.count("\n") <= _MAX_OPTIMISED_LINES else 0,
        jit=True,
    )
    # The shared context would keep every constant that it ever saw.
    context = llvm.create_context()
    module = llvm.parse_assembly(source, context)
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    engine.remove_module(module)
    module.close()
    context.close()
    run: Any = _SIGNATURE(engine.get_function_address("run"))
    run.engine = engine
    return run
