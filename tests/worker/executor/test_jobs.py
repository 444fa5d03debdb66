"""A native loop calls the core's own kernels itself."""

import numpy as np
import pytest
from support.fusion import OFF, ON_1, assert_same_bits, config_at
from support.op_checks import sample

import graphspan as gs

WIDTH = 96
WEIGHTS = sample(WIDTH, WIDTH, dtype=np.float32) / 8


def floats(dtype):
    stored = gs.identity(gs.Variable(gs.cast(WEIGHTS, dtype)))
    return lambda x: gs.matmul(x, gs.cast(stored, gs.float32), transpose_b=True)


def blocks(bits, size, has_zeros=False, **options):
    made = list(gs.linalg.quantize_blocks(WEIGHTS, bits, size))
    made += [gs.fill(made[1].shape, np.uint8(7))] * has_zeros
    stored = [gs.identity(gs.Variable(own)) for own in made]
    return lambda x: gs.linalg.quantized_matmul(x, *stored, bits=bits, **options)


PRODUCTS = {
    "float16": lambda: floats(gs.float16),
    "bfloat16": lambda: floats(gs.bfloat16),
    "int8": lambda: blocks(8, 32),
    "int4": lambda: blocks(4, 64),
    "int4-with-zeros": lambda: blocks(4, 32, True),
    "short-blocks": lambda: blocks(4, 16),
    "unrounded": lambda: blocks(8, 32, round_x=False),
}


def run_at(level, result):
    with gs.Session(config=config_at(level)) as session:
        session.run(gs.global_variables_initializer())
        return session.run([result])


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(("columns", "jobs"), [(slice(WIDTH), 2), (slice(None, None, 2), 1)])
def test_a_narrow_product_needs_no_python_unless_its_rows_are_strided(name, columns, jobs, ran):
    product = PRODUCTS[name]()

    def body(count, x):
        y = gs.tanh(product(gs.tanh(product(x[:, columns]))))
        return count + 1, gs.concat([y, y * 0.5], 1)

    start = gs.constant(sample(1, 2 * WIDTH, dtype=np.float32))
    result = gs.while_loop(lambda count, x: count < 5, body, [0, start])[1]
    assert_same_bits(run_at(ON_1, result), run_at(OFF, result))
    assert [len(loop.program.jobs) for loop in ran] == [jobs]
