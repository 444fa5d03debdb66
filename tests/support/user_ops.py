"""Ops that a user might write: one made for a test, and a module that no task can see."""

import functools
import importlib.util

import graphspan as gs
from graphspan.graph.op import OPS
from graphspan.protocol import codec

SOURCE = """
import graphspan as gs


@gs.register_op("UsersPower")
class Power(gs.Op):
    exponent: int

    def infer(self, x):
        return gs.Spec(x.dtype, x.shape)

    def kernel(self, xp, x):
        return x**self.exponent

    def gradient(self, node, dy):
        return [dy * self.exponent * gs.apply_op(Power(self.exponent - 1), node.inputs[0])]
"""


def import_user_ops(folder, request):
    """Return the module. Its op is forgotten when the test ends."""
    path = folder / "users_ops.py"
    path.write_text(SOURCE)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    request.addfinalizer(lambda: OPS.pop("UsersPower"))
    return module


def define_op(request, kernel, *attributes, **traits):
    """Register an op of type "Users" for one test, and return the function that applies it."""
    members = {
        "infer": lambda op, x, *others: gs.Spec(x.dtype, x.shape),
        "kernel": lambda op, xp, *inputs: kernel(*inputs),
    }
    kind = gs.register_op("Users")(type("Users", (gs.Op,), members | traits))
    request.addfinalizer(lambda: OPS.pop("Users"))
    request.addfinalizer(codec._plain_op.cache_clear)
    return functools.partial(gs.apply_op, kind(*attributes))
