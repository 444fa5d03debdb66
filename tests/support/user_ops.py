"""The text of a user's module of ops, and importing it from a folder that no task can see."""

import importlib.util

from graphspan.graph.op import OPS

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
