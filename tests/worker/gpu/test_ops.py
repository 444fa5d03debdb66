"""Every op is `cpu_only`, or gives on a GPU what it gives on the CPU."""

import weakref

import numpy as np
import pytest
from support import gpu_cases, op_gradient_cases
from support.fake_cupy import ndarray
from support.meshes import PASS_OPS
from support.op_checks import as_list, assert_same, fed

import graphspan as gs
from graphspan.graph.op import OPS, Op
from graphspan.ops.base.core import PassThrough
from graphspan.ops.base.waiting import WaitingOp
from graphspan.worker.gpu import kernels
from graphspan.worker.gpu.device import Gpu

GPU, CPU = "/device:GPU:0", "/device:CPU:0"
# Of the cases whose names differ only in their shapes, the default run takes the last.
QUICK = set({name.partition("-(")[0]: name for name in op_gradient_cases.CASES}.values())


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """Small integers go to the device too, and no kernel may read such an input in Python."""
    monkeypatch.setattr(kernels, "LIGHT_SIZE", -1)
    operands, to_device = weakref.WeakValueDictionary(), Gpu.to_device

    def noted(gpu, value):
        array = to_device(gpu, value)
        return operands.setdefault(id(array), array) if isinstance(array, ndarray) else array

    def checked(read):
        def call(array):
            assert id(array) not in operands, "the op reads an input that is not in its host_inputs"
            return read(array)

        return call

    monkeypatch.setattr(Gpu, "to_device", noted)
    for name in ("item", "tolist", "__int__", "__float__"):
        monkeypatch.setattr(ndarray, name, checked(getattr(ndarray, name)))


def gradient_graph(name, level=-1):
    """How to build the case with its first and second derivatives."""
    example = op_gradient_cases.CASES[name]

    def build(inputs, feeds):
        _, functions, (first, second) = op_gradient_cases.derivatives(example, inputs, feeds)
        return [*functions, *first, *second]

    return build, op_gradient_cases.with_weights(example), example.knowledge[level]


def case_graph(example):
    return lambda inputs, _: as_list(example.build(*inputs)), example.arrays, "rank"


def run_on(device, fetches, feeds):
    """Every node runs as it was built: on the GPU if the session has one, unless `cpu_only`."""
    config = gs.ConfigProto(device_count={"GPU": int(device == GPU)})
    config.graph_options.optimizer_options.opt_level = gs.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with gs.Session(config=config) as session:
        assert session.list_devices()[-1].name.endswith(device)
        if variables := gs.global_variables() + gs.local_variables():
            session.run(gs.variables_initializer(variables), feeds)
        return session.run(fetches, feeds)


def on_both(build, arrays, knowledge):
    with fed(arrays, knowledge) as (inputs, feeds):
        fetches = build(inputs, feeds)
        return zip(run_on(GPU, fetches, feeds), run_on(CPU, fetches, feeds), strict=True)


def gradient_runs():
    for name in op_gradient_cases.CASES:
        yield pytest.param(name, -1, marks=[] if name in QUICK else pytest.mark.slow)
        yield pytest.param(name, 0, marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "level"), list(gradient_runs()))
def test_derivatives_are_the_same_as_on_the_cpu(gpu, name, level):
    """By default with the least that the case can know of shapes, which takes the most ops."""
    for actual, expected in on_both(*gradient_graph(name, level)):
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("name", gpu_cases.CASES)
def test_results_are_the_same_as_on_the_cpu(gpu, name):
    example = gpu_cases.CASES[name]
    for actual, expected in on_both(*case_graph(example)):
        if example.random:
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        elif expected is not None:
            assert_same(actual, expected)


@pytest.mark.parametrize("name", gpu_cases.REJECTED)
def test_what_the_cpu_rejects_is_rejected(gpu, name):
    example, messages = gpu_cases.REJECTED[name], set()
    with fed(example.arrays, "rank") as (inputs, feeds):
        fetches = example.build(*inputs)
        for device in (GPU, CPU):
            with pytest.raises(gs.errors.InvalidArgumentError, match=f"on .*{device}") as caught:
                run_on(device, fetches, feeds)
            messages.add(caught.value.message.replace(device, ""))
    assert len(messages) == 1


def needs_a_gpu_kernel(op):
    own_code = op.kernel is not Op.kernel or op.bind is not Op.bind or issubclass(op, WaitingOp)
    # The ops that a master adds to partitions are tried by the tests of transfers.
    in_graphs = op.__module__.startswith(("graphspan.ops.", "graphspan.onnx."))
    # A master makes these of a gather from a variable, for which there are cases.
    in_graphs &= op.type not in ("ResourceGather", "ResourceGatherNd")
    return own_code and in_graphs and not op.cpu_only and not issubclass(op, PassThrough)


def types_run_by(build, arrays, knowledge):
    with fed(arrays, knowledge) as (inputs, feeds):
        waiting = [getattr(x, "op", x) for x in build(inputs, feeds)]
        waiting += [variable.initializer for variable in gs.global_variables()]
        # No edge leads from a loop's results into its body.
        waiting += [n for n in gs.get_default_graph().get_operations() if n.type == "NextIteration"]
    found = set()
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [*(x.op for x in node.inputs), *node.control_inputs]
    return {n.type for n in found if all(x.dtype is not gs.string for x in (*n.inputs, *n.outputs))}


def test_every_op_is_cpu_only_or_has_a_case():
    """If this fails, add a case in tests/support/gpu_cases/, or say `cpu_only = True`."""
    graphs = [*map(gradient_graph, QUICK)]
    graphs += map(case_graph, gpu_cases.CASES.values())
    tried = set().union(*(types_run_by(*graph) for graph in graphs))
    tried |= PASS_OPS  # test_sharding.py sees to it that these run.
    tried |= {"gs.ReadArray", "gs.KeepArray"}  # test_arrays.py does for these.
    missing = [name for name, op in OPS.items() if needs_a_gpu_kernel(op) and name not in tried]
    assert not missing, f"no case runs {', '.join(missing)}"
