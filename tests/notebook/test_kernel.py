"""A notebook's life, in one real ipykernel that owns one cluster."""

import re
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.clusters import WORKER0, WORKER1, wait_until
from support.kernels import started_kernel

TARGETS = pytest.mark.parametrize("target", ["cluster.target", "''"], ids=["cluster", "in-process"])
MB = 1_000_000


@pytest.fixture(scope="module")
def shared_kernel():
    with started_kernel() as kernel:
        kernel.run("""
            import asyncio, sys, threading
            import numpy as np
            import graphspan as gs
            from graphspan.protocol import client, messages

            def open_steps():
                processes = client.ask_once(cluster.target, messages.Status(with_counts=True), 30)
                return sum(process.counts.get("steps", 0) for process in processes)

            async def tick():  # ipykernel notices an interrupt only when its loop wakes.
                while True:
                    await asyncio.sleep(0.05)

            gs.config.set_visible_devices([], "GPU")
            await asyncio.sleep(0)
            cluster = gs.LocalCluster({"worker": 2})
        """)
        yield kernel
        kernel.run("cluster.close()")


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run("gs.reset_default_graph(); cluster.free_variables();")
    return shared_kernel


@TARGETS
def test_steps_run_under_the_kernels_event_loop(kernel, target):
    assert kernel.value(f"""
        asyncio.get_running_loop()
        session = gs.InteractiveSession({target})
        x = gs.placeholder(gs.int32, [])
        y = 2 * x
        futures = [asyncio.wrap_future(session.submit(y, {{x: n}})) for n in (1, 2)]
        results = [
            *await asyncio.gather(*futures),
            await asyncio.to_thread(session.run, y, {{x: 3}}),
            y.eval({{x: 4}}),
            *session.map(y, [{{x: 5}}]),
        ]
        [int(result) for result in results]
    """) == [2, 4, 6, 8, 10]


def test_a_cluster_shows_itself_as_a_table(kernel):
    table = kernel.run("cluster").shown["text/html"]
    rows = re.findall("<tr>(.*?)</tr>", table)
    for name, pid in kernel.value("[(task.name, task.pid) for task in cluster.tasks()]"):
        [row] = [row for row in rows if f">{name}<" in row]
        assert f">{pid}<" in row and ">alive<" in row


@pytest.mark.parametrize(
    "wait",
    [
        "session.run(endless)",
        "list(session.map(endless, [None]))",
        "await asyncio.gather(asyncio.wrap_future(session.submit(endless)), tick())",
    ],
    ids=["run", "map", "await"],
)
@TARGETS
def test_an_interrupt_cancels_only_the_running_step(kernel, target, wait):
    places = (WORKER0, WORKER1) if target != "''" else ("", "")
    pids = kernel.value("[cluster.master_pid, *(task.pid for task in cluster.tasks())]")
    kernel.run(f"""
        with gs.device({places[0]!r}):
            kept, passes, stop = gs.Variable([1, 2]), gs.Variable(0), gs.Variable(False)
            first = gs.py_func(lambda: print("under way", flush=True) or np.int32(0), [], gs.int32)
            bystander = gs.while_loop(lambda n: ~stop.read_value(), lambda n: n * 1, [7])

            def body(count):
                count = passes.assign_add(count * 0 + 1)
                with gs.device({places[1]!r}):
                    return count * 0

            endless = gs.while_loop(lambda n: n >= 0, body, [gs.reshape(first, [])])
        session = gs.InteractiveSession({target})
        gs.global_variables_initializer().run()
        other_step = session.submit(bystander)
    """)
    error = kernel.attempt(wait, interrupt_at="under way").error
    assert error.startswith(("KeyboardInterrupt", "CancelledError"))
    assert kernel.value("other_step.done()") is False
    assert kernel.value("session.run(stop.assign(True)); int(other_step.result())") == 7
    wait_until(lambda: kernel.value("open_steps()") == 0)
    wait_until(lambda: kernel.value("len({int(passes.eval()) for _ in range(20)})") == 1)
    assert kernel.value("kept.eval().tolist()") == [1, 2]
    assert kernel.value("[cluster.master_pid, *(task.pid for task in cluster.tasks())]") == pids


@TARGETS
def test_a_redefined_py_func_takes_effect_and_prints_in_its_cell(kernel, target):
    kernel.run(f"session = gs.InteractiveSession({target})")
    for factor in (2, 3):
        cell = kernel.run(f"""
            def scale(x):
                print("times {factor}")
                print("careful", file=sys.stderr)
                return x * {factor}

            y = gs.py_func(scale, [np.arange(3)], gs.int64)
            y.eval().tolist()
        """)
        assert cell.shown["text/plain"] == str([0, factor, 2 * factor])
        assert (cell.stdout, cell.stderr) == (f"times {factor}\n", "careful\n")
        for again in ("y.eval()", "session.submit(y).result()", "session.submit(y).result()"):
            assert kernel.run(again).stdout == f"times {factor}\n"


@TARGETS
def test_a_py_func_cannot_change_its_input(kernel, target):
    cell = kernel.attempt(f"""
        session = gs.InteractiveSession({target})
        data = gs.Variable(gs.ones([100_000]))
        data.initializer.run()
        gs.py_func(lambda x: x.fill(0), [data], []).run()
    """)
    assert cell.error.startswith("InvalidArgumentError") and "read-only" in cell.error
    assert kernel.value("float(data.eval().sum())") == 100_000


SOURCES = {
    "load_npy": "gs.load_npy(path, gs.float64)",
    "py_func": "gs.py_func(lambda: np.load(path), [], gs.float64)",
    # Other bytes each time, or the task would recognise the constant.
    "constant": "np.load(path) + np.random.random()",
}
# How a cell begins, and how it ends.
STYLES = {
    "interactive": ("gs.reset_default_graph(); session = gs.InteractiveSession({})", ""),
    "never closed": ("gs.reset_default_graph()", "session = gs.Session({})"),
}


def loading_cell(source, style, target="cluster.target"):
    first, last = (line.format(target) for line in STYLES[style])
    return f"""
        {first}
        with gs.device({WORKER1 if target != "''" else ""!r}):
            data = gs.Variable({SOURCES[source]}, validate_shape=False)
            size = gs.size(data + 1)
        {last}
        session.run(data.initializer)
        int(session.run(size))
    """


def prepare_file(kernel, folder, nbytes):
    np.save(folder / "data.npy", np.ones(nbytes // 8))
    kernel.run(f"path = {str(folder / 'data.npy')!r}")


def processes(kernel):
    """The kernel, the master and the workers."""
    pids = kernel.value("[cluster.master_pid, *(task.pid for task in cluster.tasks())]")
    return [psutil.Process(pid) for pid in (kernel.pid, *pids)]


# Like 100 MB, the smaller size is above 32 MiB: glibc keeps a freed block under that in each arena.
@pytest.mark.parametrize(
    ("runs", "nbytes"), [(16, 34 * MB), pytest.param(50, 100 * MB, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("source", SOURCES)
@TARGETS
def test_running_a_cell_again_leaves_memory_flat(
    kernel, tmp_path, target, source, style, runs, nbytes
):
    prepare_file(kernel, tmp_path, nbytes)
    watched, sizes = processes(kernel), []
    for _ in range(runs):
        assert kernel.value(loading_cell(source, style, target)) == nbytes // 8
        sizes.append([process.memory_info().rss for process in watched])
    # A leak of the data adds 10 of these or more; a late collection, a few.
    loads = (np.array(sizes) - np.max(sizes[:5], 0)) / nbytes
    assert loads[-4:].min(0).max() < 2 and loads.max() < 5, np.array(sizes).T // MB


@pytest.mark.parametrize("source", ["load_npy", "py_func"])
def test_data_never_touches_the_client_or_the_master(kernel, tmp_path, source):
    nbytes = 64 * MB
    prepare_file(kernel, tmp_path, nbytes)
    kernel.run(
        "session = gs.InteractiveSession(cluster.target); gs.py_func(id, [0], gs.int64).eval()"
    )
    client, master, _, worker = watched = processes(kernel)

    def peak(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    for process in watched:
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets the peak.
    before = {process: peak(process) for process in watched}
    assert kernel.value(loading_cell(source, "interactive")) == nbytes // 8
    assert peak(worker) - before[worker] > nbytes / 2
    for process in (client, master):
        assert peak(process) - before[process] < nbytes / 8
        # Nor does it hold the data as shared memory that it has not read.
        shared = [m.size for m in process.memory_maps(grouped=False) if "memfd" in m.path]
        assert max(shared, default=0) < nbytes


@pytest.mark.parametrize("runs", [2, pytest.param(6, marks=pytest.mark.slow)])
def test_a_cell_that_starts_a_cluster_ends_its_previous_one(kernel, runs):
    lasting = set(psutil.Process(kernel.pid).children(recursive=True))
    previous = set()
    for _ in range(runs):
        kernel.run("""
            gs.reset_default_graph()
            own = gs.LocalCluster({"worker": 1})
            session = gs.InteractiveSession(own.target)
            gs.Variable(gs.ones([1000, 1000])).initializer.run()
            display(own)
        """)
        assert not psutil.wait_procs(previous, timeout=30)[1]
        previous = set(psutil.Process(kernel.pid).children(recursive=True)) - lasting
        assert previous
    kernel.run("own.close()")
