"""What a decoder promises besides the logits of transformers, on real workers."""

import collections
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.clusters import wait_until
from support.decoders import random_tokens, write_config, write_model

import graphspan as gs
from graphspan.cluster.status import fetch_status
from graphspan.wire.address import Address

PROMPT = random_tokens(9)
CONTEXT = 4096


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def decoder(three_workers, folder):
    with gs.Session(three_workers.target, gs.Graph()) as session:
        yield gs.models.load_decoder(folder, session, gs.Mesh({"model": 2}))


@pytest.fixture(scope="module")
def greedy(decoder):
    return list(decoder.generate(PROMPT, 20))


def held_bytes(cluster):
    """Of each task's variables, which include the caches."""
    tasks = fetch_status(Address.from_target(cluster.target))[1:]
    return np.array([task.variable_bytes for task in tasks])


@pytest.fixture(scope="module", autouse=True)
def at_rest(decoder, three_workers):
    """What the tasks hold with `decoder` alone."""
    return held_bytes(three_workers)


@pytest.fixture(autouse=True)
def _earlier_models_are_gone(at_rest, three_workers):
    """The workers free those of a closed session in their own time."""
    wait_until(lambda: (held_bytes(three_workers) == at_rest).all())


def by_prompt(pairs):
    tokens = collections.defaultdict(list)
    for index, token in pairs:
        tokens[index].append(token)
    return dict(tokens)


def test_a_session_in_this_process_gives_the_same_tokens_and_reports_progress(folder, greedy):
    calls = []
    with gs.Session(graph=gs.Graph()) as session:
        alone = gs.models.load_decoder(folder, session, progress=lambda *pair: calls.append(pair))
        assert list(alone.generate(PROMPT, 20)) == greedy
    assert len(calls) > 2 and calls == sorted(calls) and calls[-1][0] == calls[-1][1]


def test_a_stop_token_is_the_last(decoder, greedy):
    end = greedy.index(greedy[7]) + 1
    assert list(decoder.generate(PROMPT, 20, stop_tokens=[greedy[7]])) == greedy[:end]
    assert list(decoder.generate(PROMPT, 0)) == []


@pytest.mark.parametrize("options", [{}, {"temperature": 0.9, "seed": 3, "top_k": 30}])
def test_each_prompt_of_a_batch_gives_what_it_would_alone(decoder, greedy, options):
    prompts = [PROMPT, random_tokens(1, 1), random_tokens(300, 2), PROMPT[:4]]
    options = options | {"stop_tokens": greedy[5:8]}
    alone = [list(decoder.generate(prompt, 20, **options)) for prompt in prompts]
    assert len(set(map(len, alone))) > 1
    assert by_prompt(decoder.generate_batch(prompts, 20, **options)) == dict(enumerate(alone))


def test_a_batch_can_be_of_any_size(decoder, greedy):
    assert by_prompt(decoder.generate_batch([PROMPT] * 70, 2)) == dict.fromkeys(
        range(70), greedy[:2]
    )
    assert list(decoder.generate_batch([], 2)) == []


def test_iterators_and_threads_do_not_disturb_each_other(decoder, greedy):
    other = list(decoder.generate(PROMPT[:3], 20))
    both = zip(decoder.generate(PROMPT, 20), decoder.generate(PROMPT[:3], 20), strict=True)
    assert list(both) == list(zip(greedy, other, strict=True))
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: list(decoder.generate(PROMPT[:n], 20)), [9, 3] * 4)
        assert list(results) == [greedy, other] * 4


def test_a_seed_repeats_a_sample_on_any_mesh(decoder, session, folder, greedy):
    def sample(model, seed):
        return list(model.generate(PROMPT, 20, 1.0, seed))

    assert sample(decoder, 1) == sample(gs.models.load_decoder(folder, session), 1)
    samples = [greedy, *(sample(decoder, seed) for seed in (1, 2, None, None))]
    assert len(set(map(tuple, samples))) == 5
    assert list(decoder.generate(PROMPT, 20, 1.0, top_k=1)) == greedy
    assert list(decoder.generate(PROMPT, 20, 1.0, top_p=1e-6)) == greedy


@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (4, None), (None, 0.5), (6, 0.7)])
def test_tokens_are_drawn_with_their_probabilities(decoder, top_k, top_p):
    logits, draws = decoder.logits(PROMPT[:1])[0].astype(np.float64), 120
    ranked = np.argsort(-logits)[:top_k]
    odds = np.exp(logits[ranked] / 0.7)
    kept = np.searchsorted(np.cumsum(odds / odds.sum()), top_p) + 1 if top_p else len(odds)
    expected = np.zeros_like(logits)
    expected[ranked[:kept]] = draws * odds[:kept] / odds[:kept].sum()

    options = {"top_k": top_k, "top_p": top_p}
    drawn = [next(decoder.generate(PROMPT[:1], 1, 0.7, seed, **options)) for seed in range(draws)]
    counts = np.bincount(drawn, minlength=len(logits))
    assert not counts[expected == 0].any() and counts[expected > 5].all()
    assert (abs(counts - expected) < 3 * np.sqrt(expected) + 2).all()


def test_a_token_costs_two_sums_a_layer_and_no_cache_or_logits_travel(decoder):
    metadata = gs.RunMetadata()
    list(decoder.generate(random_tokens(200), 3, run_metadata=metadata))
    transfers = gs.timeline.Timeline(metadata.step_stats).transfers
    sizes = [own.wire_bytes for own in transfers if own.wire_dtype == "float32"]
    # Each of the two workers sends its part of each sum, and the embeddings are one more.
    assert sizes.count(4 * decoder.config.hidden_size) == 2 * (2 * decoder.config.num_layers + 1)
    assert sum(sizes) < 3000


@pytest.mark.parametrize("leave", ["finish", "close", "drop"])
def test_leaving_the_iterator_frees_the_cache(decoder, three_workers, leave):
    before = held_bytes(three_workers)
    tokens = decoder.generate(PROMPT, 40)
    next(tokens)
    assert ((held_bytes(three_workers) - before) > 0).tolist() == [True, True, False]
    if leave == "finish":
        list(tokens)
    elif leave == "close":
        tokens.close()
    else:
        del tokens
    assert (held_bytes(three_workers) == before).all()


def test_ctrl_c_stops_the_work_and_frees_the_cache(decoder, three_workers, greedy):
    before, main = held_bytes(three_workers), threading.get_ident()

    def press():
        wait_until(lambda: (held_bytes(three_workers) > before).any())
        signal.pthread_kill(main, signal.SIGINT)

    with ThreadPoolExecutor(1) as thread, pytest.raises(KeyboardInterrupt):
        thread.submit(press)
        list(decoder.generate_batch([PROMPT] * 6400, CONTEXT))
    assert (held_bytes(three_workers) == before).all()
    assert list(decoder.generate(PROMPT, 20)) == greedy


@pytest.mark.parametrize("leave", ["close", "drop"])
def test_the_weights_go_with_the_decoder(session, three_workers, folder, leave):
    before = held_bytes(three_workers)
    own = gs.models.load_decoder(folder, session)
    assert (held_bytes(three_workers) > before).all()
    if leave == "close":
        own.close()
        with pytest.raises(RuntimeError, match="closed"):
            own.logits(PROMPT)
    else:
        del own
        gc.collect()
    wait_until(lambda: (held_bytes(three_workers) == before).all())


def test_the_context_ends_a_text_and_a_longer_prompt_is_refused_at_once(decoder):
    assert len(list(decoder.generate(random_tokens(CONTEXT - 3), 10**12))) == 3
    with pytest.raises(ValueError, match=f"has {CONTEXT} tokens.* context holds {CONTEXT}"):
        decoder.generate(random_tokens(CONTEXT), 1)
    with pytest.raises(ValueError, match="context holds"):
        decoder.logits(random_tokens(CONTEXT + 1))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"token_ids": []}, ValueError, "at least one token"),
        ({"token_ids": "Hello"}, TypeError, "tokenizer"),
        ({"token_ids": [PROMPT]}, TypeError, "list of integers"),
        ({"token_ids": [1.0]}, TypeError, "list of integers"),
        ({"token_ids": [101]}, ValueError, "no token 101"),
        ({"token_ids": [-1]}, ValueError, "no token -1"),
        ({"max_new_tokens": -1}, ValueError, "max_new_tokens"),
        ({"temperature": float("nan")}, ValueError, "temperature"),
        ({"top_k": 0}, ValueError, "top_k"),
        ({"top_p": 0}, ValueError, "top_p"),
    ],
)
def test_a_bad_argument_is_refused_by_the_call(decoder, changes, error, message):
    with pytest.raises(error, match=message):
        decoder.generate(**{"token_ids": PROMPT, "max_new_tokens": 1} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "no tensor 'model.layers.2"),
        ({"intermediate_size": 128}, "gate_proj.weight.* asks for"),
        ({"hidden_act": "relu"}, "hidden_act"),
    ],
)
def test_a_config_that_does_not_fit_the_weights_is_refused(session, tmp_path, changes, message):
    write_config(write_model(tmp_path), **changes)
    with pytest.raises(ValueError, match=message):
        gs.models.load_decoder(tmp_path, session)


def test_a_second_axis_splits_the_layers(cluster, folder, greedy):
    devices = [f"/job:worker/task:{task}/cpu:{n}" for task in range(2) for n in range(2)]
    with gs.Session(cluster.target, gs.Graph()) as session:
        mesh = gs.Mesh({"layers": 2, "model": 2}, devices)
        assert list(gs.models.load_decoder(folder, session, mesh).generate(PROMPT, 20)) == greedy


@pytest.mark.parametrize(("weights", "error", "share"), [("int8", 0.05, 0.33), ("int4", 0.4, 0.23)])
def test_quantised_weights_are_smaller_and_close(
    decoder, session, three_workers, folder, weights, error, share
):
    before, exact = held_bytes(three_workers).sum(), decoder.logits(PROMPT)
    narrow = gs.models.load_decoder(folder, session, weights=weights)
    size = (folder / "model.safetensors").stat().st_size
    assert held_bytes(three_workers).sum() - before < share * size
    logits = narrow.logits(PROMPT)
    assert 0 < np.linalg.norm(logits - exact) < error * np.linalg.norm(exact)
    whole = gs.models.load_decoder(folder, session, gs.Mesh({"model": 1}), weights)
    assert_allclose(whole.logits(PROMPT), logits, atol=0.1)
    prompts = [PROMPT[:n] for n in range(9, 0, -1)]
    alone = [list(narrow.generate(prompt, 20)) for prompt in prompts]
    assert alone[0][0] == logits[-1].argmax()
    assert by_prompt(narrow.generate_batch(prompts, 20)) == dict(enumerate(alone))


@pytest.mark.parametrize("columns", [160, 102])
def test_the_columns_are_shared_out_though_they_do_not_divide(
    session, three_workers, tmp_path, columns
):
    def growth(size):
        before = held_bytes(three_workers)
        with gs.models.load_decoder(write_model(tmp_path, intermediate_size=size), session):
            return held_bytes(three_workers) - before

    added = growth(2 * columns) - growth(columns)
    assert (added > 0).all() and added.sum() == 2 * 3 * 64 * columns * 4
