"""A model that fits no single worker, and a worker that is killed."""

import os
import signal

import pytest
from support.clusters import WORKER1
from support.decoders import random_tokens, write_model
from support.faults import pid_of, wait_until_whole

import graphspan as gs

LIMIT = 24_000_000
PROMPT = random_tokens(9)


@pytest.fixture(scope="module")
def small_workers():
    with gs.LocalCluster({"worker": gs.JobSpec(2, memory_limit=LIMIT)}) as started:
        yield started


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 8}
    made = write_model(tmp_path_factory.mktemp("model"), max_position_embeddings=4096, **sizes)
    assert (made / "model.safetensors").stat().st_size > 1.3 * LIMIT
    return made


@pytest.fixture(scope="module")
def expected(folder):
    with gs.Session(graph=gs.Graph()) as session:
        return list(gs.models.load_decoder(folder, session).generate(PROMPT, 8))


@pytest.mark.parametrize(
    ("axes", "placement", "crossings"),
    [(None, None, 34), ({"layers": 2, "model": 1}, None, 3), (None, gs.AutoPlacement(), 12)],
    ids=["heads", "layers", "automatic"],
)
def test_it_runs_once_it_is_split_and_no_weight_travels(
    small_workers, folder, expected, axes, placement, crossings
):
    config, metadata = gs.ConfigProto(auto_placement=placement), gs.RunMetadata()
    with (
        gs.Session(small_workers.target, gs.Graph(), config) as session,
        gs.models.load_decoder(folder, session, axes and gs.Mesh(axes)) as decoder,
    ):
        assert list(decoder.generate(PROMPT, 8, run_metadata=metadata)) == expected
    transfers = gs.timeline.Timeline(metadata.step_stats).transfers
    large = [own.wire_bytes for own in transfers if own.transport and own.wire_bytes >= 1024]
    assert set(large) == {1024} and len(large) <= crossings


def test_one_worker_refuses_it_as_stored_and_then_has_room_for_it_quantised(small_workers, folder):
    one = gs.Mesh({"model": 1})
    with gs.Session(small_workers.target, gs.Graph()) as session:
        with pytest.raises(gs.errors.ResourceExhaustedError, match="/job:worker/task:0"):
            gs.models.load_decoder(folder, session, one)
        with gs.models.load_decoder(folder, session, one, "int8") as decoder:
            assert len(list(decoder.generate(PROMPT, 8))) == 8


def test_a_long_prompt_needs_little_more_than_its_cache(small_workers, tmp_path):
    """Read at once, it would need 33 MB on each worker for one feed-forward tensor."""
    write_model(tmp_path, intermediate_size=4096, max_position_embeddings=4096)
    with (
        gs.Session(small_workers.target, gs.Graph()) as session,
        gs.models.load_decoder(tmp_path, session) as decoder,
    ):
        assert len(list(decoder.generate(random_tokens(4000), 2))) == 2


def test_a_killed_worker_is_named_and_loading_again_works(small_workers, folder, expected):
    with gs.Session(small_workers.target, gs.Graph()) as session:
        decoder = gs.models.load_decoder(folder, session)
        tokens = decoder.generate(PROMPT, 200)
        assert next(tokens) == expected[0]
        pid, advice = pid_of(small_workers, WORKER1), f"(?s){WORKER1}.*close the model, and load"
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(gs.errors.OpError, match=advice):
            list(tokens)
        wait_until_whole(small_workers.target, without=pid)
        with pytest.raises(gs.errors.FailedPreconditionError, match=advice):
            decoder.logits(PROMPT)
        decoder.close()
        assert list(gs.models.load_decoder(folder, session).generate(PROMPT, 8)) == expected
