"""`TensorSpec` with datasets, and the arguments that only warn."""

import pytest

import graphspan as gs

Dataset, Spec = gs.data.Dataset, gs.TensorSpec

pytestmark = pytest.mark.usefixtures("fresh_graph")


def test_tensor_spec():
    x = gs.placeholder(gs.float32, [None, 3], name="x")
    assert Spec.from_tensor(x) == Spec([None, 3], "float32", "x") != Spec([None, 3])
    assert Spec.from_spec(Spec([1], name="a"), "b") == Spec([1], name="b")
    assert len({Spec([2]), Spec((2,)), Spec(None)}) == 2
    specs = [Spec([2, None]), Spec(None), Spec([2, 4]), Spec([2, 3], gs.int32)]
    assert [spec.is_compatible_with(x) for spec in specs] == [True, True, False, False]


def test_element_spec_nests_like_an_element():
    dataset = Dataset.from_tensor_slices({"x": [[1.0, 2.0]], "y": ([1], ["a"])}).batch(2)
    expected = {"x": Spec([None, 2]), "y": (Spec([None], gs.int32), Spec([None], gs.string))}
    assert dataset.element_spec == dataset.make_one_shot_iterator().element_spec == expected


def test_a_generator_with_a_signature():
    signature = Spec((), gs.int64), {"row": Spec([None])}
    dataset = Dataset.from_generator(lambda: [(1, {"row": [2, 3]})], output_signature=signature)
    assert dataset.element_spec == signature
    with gs.Session() as session:
        number, rest = session.run(dataset.make_one_shot_iterator().get_next())
    assert (number, rest["row"].tolist(), rest["row"].dtype) == (1, [2, 3], "float32")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs output_signature or output_types"),
        ({"output_signature": Spec(()), "output_types": gs.int32}, "either"),
        ({"output_signature": Spec(()), "output_shapes": ()}, "either"),
        ({"output_signature": gs.int32}, "must nest TensorSpecs"),
    ],
)
def test_a_bad_signature(arguments, cause):
    with pytest.raises(TypeError, match=cause):
        Dataset.from_generator(list, **arguments)


def test_arguments_without_effect_warn():
    with pytest.warns(UserWarning, match="num_parallel_calls"):
        dataset = Dataset.range(4).batch(2, num_parallel_calls=gs.data.AUTOTUNE)
    with pytest.warns(UserWarning, match="deterministic"):
        dataset = dataset.batch(2, deterministic=False)
    with pytest.warns(UserWarning, match="shared_name"):
        iterator = gs.data.make_initializable_iterator(dataset, shared_name="input")
    with gs.Session() as session:
        session.run(iterator.initializer)
        assert session.run(iterator.get_next()).tolist() == [[0, 1], [2, 3]]
