"""The pages of a step and of a plan, in a real browser."""

import subprocess
import sys

import pytest
from support import meshes
from support.recordings import PS, Script, crowd, relay, worker

import graphspan as gs
from graphspan.protocol.placement import PlannedTransfer
from graphspan.timeline import Timeline
from graphspan.tracing.plan import Collective, NodePlacement, Plan, TensorLayout
from graphspan.tracing.step_stats import StepStats

# Elements that stick out of their card, or labels of one drawing that cover each other.
CLASHES = """() => {
    const found = [], box = element => element.getBoundingClientRect();
    if (document.documentElement.scrollWidth > innerWidth) found.push("the page is too wide");
    for (const holder of document.querySelectorAll(".scroll"))
        if (innerWidth > 1000 && holder.scrollWidth > holder.clientWidth)
            found.push(holder.innerText);
    for (const drawing of document.querySelectorAll("svg[role=img]")) {
        const labels = [...drawing.querySelectorAll(":scope > text")];
        labels.forEach((label, index) => {
            const a = box(label), outer = box(drawing);
            if (a.left < outer.left - 1 || a.right > outer.right + 1) found.push(label.textContent);
            for (const b of labels.slice(0, index).map(box))
                if (a.left < b.right - 2 && b.left < a.right - 2
                    && a.top < b.bottom - 2 && b.top < a.bottom - 2) found.push(label.textContent);
        });
    }
    return found;
}"""


def rows(tab, section):
    """The text of each cell of a section's tables."""
    return tab.eval_on_selector_all(
        f"#{section} tbody tr", "rows => rows.map(row => [...row.cells].map(c => c.innerText))"
    )


def large_plan(tasks=16, nodes=10_000):
    placements = [
        NodePlacement(f"layer_{n}/MatMul", "MatMul", "", worker(n % tasks), "why", f"m.py:{n % 5}")
        for n in range(nodes)
    ]
    transfers = []
    for n in range(nodes):
        hub, other = worker(0), worker(1 + n % (tasks - 1))
        ends = (hub, other) if n % 2 else (other, hub)
        transfers.append(PlannedTransfer(f"layer_{n}/MatMul:0", *ends, 4 * n))
    return Plan(placements, transfers)


def test_the_page_leads_with_the_slow_node_and_backs_that_up(show, tmp_path):
    source = tmp_path / "model.py"
    source.write_text("import graphspan\nslow = a @ b if a < b else a\n")
    tab = show(relay(origin=f"{source}:2").to_html())

    assert tab.inner_text("h1") == "One node, slow, takes 87% of this 9.25 ms step"
    assert "MatMul on worker:0 CPU:0, made at model.py:2" in tab.inner_text("header")
    slowest, aside, *_ = rows(tab, "nodes")
    line = "model.py:2\nslow = a @ b if a < b else a"
    assert slowest == ["slow\nMatMul · float32[8, 4]", line, "worker:0 CPU:0", "yes", "8 ms"]
    assert (aside[0].split()[0], aside[3]) == ("aside", "no")
    path = [row[1].split()[0] for row in rows(tab, "critical-path")]
    assert " ".join(path) == "feeds start first slow:in slow result last done reply fetches"
    assert [[cell for cell in row if cell] for row in rows(tab, "devices")[:2]] == [
        ["ps:0 CPU:0", "200 µs", "2 µs", "9 ms", "1 kB", "3 MB"],
        ["worker:0 CPU:0", "8 ms", "2 µs", "601 µs", "12 MB", "0 B"],
    ]
    assert tab.locator("#traffic svg g title").all_text_contents() == [
        "ps:0 CPU:0 → worker:0 CPU:0: 4 MB",
        "worker:0 CPU:0 → ps:0 CPU:0: 2 MB",
    ]
    assert tab.evaluate(CLASHES) == []


def test_the_chart_is_to_scale(show):
    tab = show(relay().to_html())
    track = tab.locator("#chart rect:not([class])").first.bounding_box()
    slow = tab.locator("#chart rect.compute", has_text="slow (MatMul)").last.bounding_box()
    label = tab.locator("#chart text", has_text="worker:0 CPU:0").bounding_box()
    assert (slow["x"] - track["x"]) / track["width"] == pytest.approx(621 / 9247, abs=0.003)
    assert slow["width"] / track["width"] == pytest.approx(8000 / 9247, abs=0.003)
    assert slow["y"] < label["y"] + label["height"] / 2 < slow["y"] + slow["height"]


def queued():
    script = Script(PS)
    script.span(PS, "queue", "node", 9000, "MatMul")
    return script.finish()


def on_one_host(timeline):
    timeline.transfers[:] = [t._replace(transport="shared memory") for t in timeline.transfers]
    return timeline


def truncated():
    script = Script(PS)
    script.kernel(PS, "forgotten", 9000)
    del script.recording.spans[-1]
    script.recording.truncated = True
    script.kernel(PS, "last", 1)
    return script.finish()


@pytest.mark.parametrize(
    ("timeline", "headline", "advice"),
    [
        (relay(wire_us=50_000), "Transfers between devices take 92%", "enable_bfloat16_sendrecv"),
        (
            relay(wire_us=50_000, nbytes=8),
            "Transfers between devices take",
            "path has 2 transfers",
        ),
        (on_one_host(relay(wire_us=50_000, nbytes=8)), "Transfers between", "waiting for a core"),
        (on_one_host(relay(slow_us=1, wire_us=200, nbytes=8)), "Transfers between", "latency"),
        (relay(plan_us=90_753), "Planning takes 91% of this 100 ms", "Trace a later one"),
        (relay(feed_us=50_000, feed_bytes=10**8), "The client, the master", "Feeds or fetches are"),
        (relay(feed_us=50_000), "The client, the master", "Do more work in each step"),
        (queued(), "Waiting for a busy device takes", "runs alone"),
        (truncated(), "Time outside the recorded events", "Its later ones are missing"),
        (Timeline(StepStats()), "This step was not traced", "FULL_TRACE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "step",
)
def test_the_headline_follows_the_cause(timeline, headline, advice):
    page = timeline.to_html()
    assert f"<h1>{headline}" in page
    assert advice in page


def test_a_step_of_10_000_nodes_on_16_tasks_stays_small_and_readable(show):
    page = crowd().to_html()
    assert len(page) < 250_000
    tab = show(page)
    assert tab.inner_text("h1").startswith("Compute takes")
    assert [row[0] for row in rows(tab, "devices")] == [f"worker:{n} CPU:0" for n in range(16)]
    assert rows(tab, "nodes")[-1] == ["model.py:1", "10,000", "140 ms"]
    assert tab.locator("#traffic g rect").count() == 16 * 15
    assert tab.evaluate("document.body.scrollHeight") < 4500
    assert tab.evaluate(CLASHES) == []
    tab.set_viewport_size({"width": 420, "height": 800})
    assert tab.evaluate(CLASHES) == []


def test_a_plan_of_10_000_nodes_names_them_all_and_stays_small(show):
    plan = large_plan()
    page = plan.to_html()
    assert len(page) < 300_000
    tab = show(page)
    listed = tab.locator("#placement td details > code").all_text_contents()
    assert sorted(", ".join(listed).split(", ")) == sorted(plan.placement)
    assert tab.evaluate("document.body.scrollHeight") < 3500
    assert tab.evaluate(CLASHES) == []


def test_a_real_plan_shows_devices_reasons_and_bytes(show, fresh_graph):
    with gs.device("/cpu:1"):
        square = gs.square(gs.placeholder(gs.float32, [500, 500]), name="square")
        batch = gs.square(gs.placeholder(gs.float32, [None]), name="batch")
    total = gs.add(gs.reduce_sum(square), gs.reduce_sum(batch), name="total")
    with gs.Session(config=gs.ConfigProto(device_count={"CPU": 2})) as session:
        plan = session.explain(total)
    tab = show(plan.to_html())

    assert tab.inner_text("h1").endswith("on 2 devices, with 2 transfers between them")
    assert tab.locator("#traffic .halo").all_text_contents() == ["≥ 1 MB"]
    assert [row[2] for row in rows(tab, "transfers")] == ["1 MB", "unknown"]
    second = tab.locator("#placement > details", has_text="device:CPU:1")
    assert "as asked" in second.locator("tr", has_text="square").first.inner_text()
    [row] = [row for row in rows(tab, "placement") if "total" in row[0]]
    assert row[1].startswith("test_pages.py:")
    assert row[2:] == ["any device", "the default device"]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</title></svg><img src=x onerror=alert(1)>\"'&lt;", None),
        ("重み/é\ud800\n\u202e", "重み/é\\ud800\\n\\u202e"),
        ("W" * 5000 + "end", "W…W"),
    ],
    ids=["markup", "unicode", "long"],
)
def test_names_stay_text(show, name, shown):
    plan = Plan([NodePlacement(*[name] * 6)], [PlannedTransfer(name, name, PS, 8)])
    for page in (relay(name=name, origin=name).to_html(), plan.to_html()):
        assert page.isascii()
        assert len(page) < 50_000
        tab = show(page)
        assert tab.locator("img, script, [onerror]").count() == 0
        assert (shown or name) in tab.inner_text("main")
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_in_a_notebook_styles_stay_on_their_side(show):
    name = '"></iframe>&amp;'
    cells = relay(name=name)._repr_html_() + large_plan(2, 4)._repr_html_()
    tab = show(f"<style>h1 {{ color: rgb(255, 0, 0) }}</style><h1>Notebook</h1>{cells}")
    style = "h1 => [getComputedStyle(h1).fontSize, getComputedStyle(h1).color]"
    assert tab.locator("h1").evaluate(style) == ["32px", "rgb(255, 0, 0)"]
    step, plan = (tab.frame_locator("iframe").nth(n).locator("h1") for n in range(2))
    assert name in step.inner_text()
    assert plan.inner_text().startswith("4 nodes on 2 devices")
    assert step.evaluate(style) == ["24px", "rgb(26, 33, 48)"]


def test_importing_graphspan_leaves_the_pages_out():
    program = "import sys; from graphspan import *; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "graphspan.tracing.plan" in modules
    assert "graphspan.tracing.report" not in modules


def test_a_sharded_plan_draws_parts_to_scale_and_warns_of_a_gather(show, fresh_graph):
    mesh = meshes.mesh_of(a=2, b=3)
    x = gs.shard(gs.random_uniform([400, 900]), mesh.split("a", "b"))
    fetches = [
        gs.py_func(abs, [gs.identity(x[100:], name="shifted")], gs.float32, name="whole"),
        gs.shard(gs.reduce_sum(x, 1, name="owed"), mesh.split("a"), name="summed"),
    ]
    with meshes.session() as session:
        tab = show(session.explain(fetches).to_html())

    def figure(name):
        return tab.locator("#layouts figure", has=tab.locator("code", has_text=name))

    rects = figure("strided_slice").locator("rect")
    first, *_, last = rects.all()
    assert first.text_content() == "localhost:0 CPU:0: [0:100, 0:300]"
    assert last.text_content() == "localhost:0 CPU:5: [100:300, 600:900]"
    assert last.bounding_box()["height"] == pytest.approx(2 * first.bounding_box()["height"], 0.05)
    fills = rects.evaluate_all("all => all.map(rect => getComputedStyle(rect).fill)")
    keys = tab.locator("#layouts .key i")
    assert len(set(fills)) == 6
    assert fills == keys.evaluate_all("all => all.map(i => getComputedStyle(i).backgroundColor)")
    assert "3 partial sums over 'b'" in figure("owed").inner_text()
    assert [figure(name).locator(".owed").count() for name in ("owed", "summed")] == [3, 0]
    assert "3 copies over 'b'" in figure("summed").inner_text()
    assert tab.inner_text("header .warning").startswith("PyFunc at test_pages.py:")
    gather, total = rows(tab, "collectives")
    assert "PyFunc has no sharding rule" in gather[2]
    # Only the copy that is fetched is made, from two other devices' terms.
    assert (total[0], total[-1]) == ("all-reduce", "3.2 kB")
    assert "gs.shard(gs.reduce_sum(x, 1" in total[3]
    assert tab.evaluate(CLASHES) == []


def test_a_plan_of_10_000_nodes_on_64_devices_stays_small(show):
    devices = tuple(map(worker, range(64)))
    grid = gs.Mesh({"a": 8, "b": 8}).split("a", "b")
    names, everywhere = [f"layer_{n}/MatMul" for n in range(10_000)], ", ".join(devices)
    plan = Plan(
        [NodePlacement(name, "MatMul", "", everywhere, "why", "m.py:1") for name in names],
        [],
        layouts=[
            TensorLayout(
                name, grid, "float32", (None, None, n), {0: None, 1: None}, (), devices, ""
            )
            for n, name in enumerate(names)
        ],
        collectives=[Collective("all-gather", x, n, x, f"m.py:{n}") for n, x in enumerate(names)],
    )
    page = plan.to_html()
    assert len(page) < 500_000
    assert len(plan.summary()) < 5_000
    assert len(str(plan)) < 150 * len(names)
    tab = show(page)
    assert tab.inner_text("h1") == "10,000 nodes on 64 devices"
    assert tab.locator("#layouts figure code").first.inner_text() == names[-1]
    assert tab.evaluate(CLASHES) == []
