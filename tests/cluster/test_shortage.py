"""Tasks are fitted onto nodes and cards as Ray fits them."""

import itertools
import random

import pytest

import graphspan as gs
from graphspan.cluster.shortage import explain_shortage, starting_order
from graphspan.worker.gpu.driver import discovery


def test_a_shortage_blames_only_tasks_that_no_arrangement_fits():
    nodes = [{"CPU": 1, "GPU": 1}, {"CPU": 2, "ssd": 1}]
    assert explain_shortage({"a": {"CPU": 1}, "b": {"CPU": 1, "GPU": 1}}, nodes) == []
    assert explain_shortage({"a": {"GPU": 1, "ssd": 1}}, nodes) == [
        "a lacks a node that has 1 GPU and 1 ssd free together"
    ]
    many = explain_shortage({f"t{n}": {"CPU": 1} for n in range(100)}, nodes)
    assert many[0].startswith("t3 lacks 1 CPU") and many[-1] == "and 90 more tasks"


def on_cards(cards, *shares):
    return explain_shortage({f"t{n}": {"GPU": s} for n, s in enumerate(shares)}, [{"GPU": cards}])


def test_a_local_cluster_whose_fractions_would_span_cards_is_refused_at_once(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(discovery, "installed_gpus", lambda: [f"GPU-{n}" for n in range(4)])
    with pytest.raises(ValueError, match="this host has 4 GPUs") as caught:
        gs.LocalCluster({"big": gs.JobSpec(gpus=2), "small": gs.JobSpec(tasks=3, gpus=0.6)})
    assert str(caught.value).splitlines()[1:] == [
        "  /job:small/task:2 lacks 0.6 GPU: "
        "of the 4 free, the other tasks leave 0.4 on any one card"
    ]


def test_whole_gpus_need_cards_of_one_node():
    assert explain_shortage({"a": {"GPU": 2}}, [{"GPU": 1.5}, {"GPU": 1}]) == [
        "a lacks 2 GPU: no node has more than 1.5 free"
    ]
    assert on_cards(3, 2, 2) == [
        "t1 lacks 2 GPU: of the 3 free, the other tasks leave 1 on any one node"
    ]


def test_shares_are_rounded_down_to_ten_thousandths():
    assert not on_cards(1, *[0.33334] * 3) and not on_cards(1, *[0.1] * 10)
    assert on_cards(1, *[0.3335] * 3)


def test_tasks_that_fit_only_in_an_unobvious_way_are_not_blamed():
    assert on_cards(2, 0.4, 0.4, 0.3, 0.3, 0.3, 0.3) == []
    demands = {f"t{n}": {"CPU": cpus} for n, cpus in enumerate([4, 4, 3, 3, 3, 3])}
    assert explain_shortage(demands, [{"CPU": 10}] * 2) == []


def test_a_large_host_is_still_decided():
    assert on_cards(8, *[0.45, 0.35, 0.15] * 8) == []
    # These add up to 7.9, but 17 of them are over a third, and a card holds two such.
    assert len(on_cards(8, *[0.45] * 9, *[0.35] * 8, *[0.15] * 7)) == 1
    assert len(on_cards(16, *[0.34] * 20, *[0.36] * 13)) == 1


def ray_starts(shares, cards):
    """Ray's rule for tasks that come in this order, from `NodeResourceInstanceSet::TryAllocate`."""
    free = [10_000] * cards
    for share in shares:
        for part in [10_000] * int(share) if share >= 1 else [int(share * 10_000)]:
            if not (roomy := [room for room in free if room >= part]):
                return False
            free[free.index(min(roomy))] -= part
    return True


def test_jobs_are_refused_if_ray_starts_them_in_no_order_and_else_get_an_order_that_it_does():
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        shares = rng.choices([0.2, 0.3, 0.3, 0.4, 0.4, 0.5, 0.6, 0.7, 1, 2], k=rng.randint(1, 6))
        cards = max(1, round(sum(shares) + 0.3))
        starts = {ray_starts(order, cards) for order in set(itertools.permutations(shares))}
        outcomes.add(frozenset(starts))
        assert (on_cards(cards, *shares) == []) == (True in starts), (cards, shares)
        if True in starts:
            gpus = {"ps": 0} | {f"t{n}": share for n, share in enumerate(shares)}
            batches = starting_order(gpus, cards)
            order = [task for batch in batches for task in rng.sample(batch, len(batch))]
            assert sorted(order) == sorted(gpus)
            assert ray_starts([gpus[task] for task in order], cards), (cards, shares)
    assert len(outcomes) == 3, "some jobs must fit in every order, some in none, and some in a few"


def test_tasks_start_together_unless_their_order_matters():
    assert starting_order({"a": 0, "b": 0.5, "c": 2, "d": 0.5}, 3) == [["a", "b", "c", "d"]]
    for cards in (1, 3):
        assert starting_order({"a": 0.2, "b": 0.5, "c": 0.2}, cards) == [["a", "b", "c"]]
