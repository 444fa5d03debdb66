"""The fuzz targets, on inputs that a seed replays."""

import random

import pytest

from fuzz.mutations import mutate
from fuzz.targets import TARGETS

ROUNDS = 700


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_input_is_refused_or_sound(name, seed):
    check, seeds = TARGETS[name].check, TARGETS[name].seeds()
    assert seeds
    assert all(map(check, seeds))
    rng = random.Random(seed)
    accepted = [check(mutate(rng.choice(seeds), rng)) for _ in range(ROUNDS)]
    assert not all(accepted)
