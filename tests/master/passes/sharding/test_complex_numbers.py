"""Complex tensors, and tables of bools, stay split."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import meshes
from support.op_checks import complex_sample, fed

import graphspan as gs

MESH = meshes.mesh_of(rows=3)
ROWS = MESH.split("rows")


@pytest.mark.parametrize(
    "table",
    [
        np.array([[complex(-0.0, -0.0), 1j], [2, np.inf], [3j, complex(0.0, -0.0)], [4, 5]]),
        np.array([[True, False], [False, False], [False, True], [True, True]]),
    ],
    ids=["complex", "bool"],
)
@pytest.mark.parametrize("layout", [MESH.split(), ROWS], ids=["whole", "split"])
def test_a_split_table_is_gathered_from_where_it_is_and_keeps_its_bits(table, layout):
    # A small table would be cheaper to gather whole.
    table, picks = np.tile(table, (50_000, 1)), [3, 0, 100_002, 100_002, 199_997]
    with fed([table]) as ([x], feeds), meshes.session() as session:
        y = gs.shard(gs.gather(meshes.split(x, ROWS), picks), layout)
        assert session.run(y, feeds).tobytes() == table[picks].tobytes()
        assert "all-gather" not in meshes.kinds(session.explain(y, feeds))


def test_partial_sums_pass_through_the_linear_ops():
    with fed([value := complex_sample(7, 2)]) as ([z], feeds), meshes.session() as session:
        total = gs.conj(gs.reduce_sum(meshes.split(z, ROWS), 0))
        y = gs.complex(gs.imag(total), gs.real(total)) + gs.complex(gs.real(total), 1)
        expected = value.sum(0).conj()
        assert_allclose(session.run(y, feeds), 1j * expected.conj() + expected.real + 1j)


def test_all_reduce_sums_them():
    value = complex_sample(3, 500)
    with meshes.session() as session:
        terms = []
        for index, row in enumerate(value):
            with gs.device(f"/cpu:{index}"):
                terms.append(gs.identity(row))
        assert_allclose(session.run(gs.all_reduce(terms)), [value.sum(0)] * 3)
