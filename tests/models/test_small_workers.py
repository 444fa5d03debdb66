"""A model that fits no single worker, and a worker that is killed."""

import pytest
from support.clusters import WORKER1
from support.decoders import random_tokens, write_model
from support.faults import restart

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
    ("axes", "placement"),
    [(None, None), ({"layers": 2, "model": 1}, None), (None, gs.AutoPlacement())],
    ids=["heads", "layers", "automatic"],
)
def test_it_runs_once_it_is_split(small_workers, folder, expected, axes, placement):
    config = gs.ConfigProto(auto_placement=placement)
    with (
        gs.Session(small_workers.target, gs.Graph(), config) as session,
        gs.models.load_decoder(folder, session, axes and gs.Mesh(axes)) as decoder,
    ):
        assert list(decoder.generate(PROMPT, 8)) == expected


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
        restart(small_workers, WORKER1)
        with pytest.raises(gs.errors.OpError, match=WORKER1):
            list(tokens)
        with pytest.raises(gs.errors.OpError, match=f"(?s){WORKER1}.*load the model again"):
            decoder.logits(PROMPT)
        decoder.close()
        assert list(gs.models.load_decoder(folder, session).generate(PROMPT, 8)) == expected
