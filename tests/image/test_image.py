"""The functions of `image`, and `summary.image`."""

import io

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.tensorflow_names import assert_as_in_tensorflow, cases

import graphspan as gs
from graphspan import image


@pytest.mark.parametrize("name", [name for name in cases.CASES if name.startswith("image")])
def test_values_are_tensorflows(name):
    assert_as_in_tensorflow(name)


def test_a_random_crop_comes_from_every_place(sess):
    x = gs.placeholder(gs.int32)
    crop, grid = gs.random_crop(x, [2, 2], seed=0), np.arange(12).reshape(3, 4)
    assert crop.shape == [2, 2]
    crops = [sess.run(crop, {x: grid}) for _ in range(60)]
    assert {own[0, 0] for own in crops} == set(grid[:2, :3].flat)
    assert all((own - own[0, 0] == grid[:2, :2]).all() for own in crops)
    with pytest.raises(gs.errors.InvalidArgumentError, match="cannot crop"):
        sess.run(crop, {x: grid[:1]})


@pytest.mark.parametrize(
    ("flip", "axis"), [(image.random_flip_left_right, 1), (image.random_flip_up_down, 0)]
)
def test_each_image_is_flipped_or_not(sess, flip, axis):
    x = cases.picture(2, 2, 1)
    single = flip(x, seed=0)
    for results in (sess.run(flip(np.stack([x] * 30), 0)), [sess.run(single) for _ in range(30)]):
        assert {own.tobytes() for own in results} == {x.tobytes(), np.flip(x, axis).tobytes()}


@pytest.mark.parametrize(
    ("change", "measure", "low", "high"),
    [
        (lambda x: image.random_brightness(x, 0.1, 0), lambda y: y[0, 0, 0], 0.3, 0.5),
        (lambda x: image.random_contrast(x, 1, 2, 0), lambda y: y[0, 0, 0], 0.4, 0.6),
        (lambda x: image.random_hue(x, 0.1, 0), lambda y: image.rgb_to_hsv(y)[0, 0, 0], 0.4, 0.6),
        (lambda x: image.random_saturation(x, 0, 1, 0), lambda y: y[0, 0, 0], 0.4, 0.8),
    ],
)
def test_a_random_change_covers_its_range(sess, change, measure, low, high):
    measured = measure(change(gs.constant([[[0.4, 0.8, 0.8], [0, 0, 0]]])))
    values = [sess.run(measured) for _ in range(100)]
    assert_allclose([min(values), max(values)], [low, high], atol=0.02)


def test_a_constant_size_is_known(fresh_graph):
    assert image.resize_images(gs.zeros([2, 2, 1]), gs.constant([3, 4])).shape == [3, 4, 1]


def test_sizes_and_turns_may_be_fed(sess):
    x, n = gs.placeholder(gs.uint8), gs.placeholder(gs.int32, [])
    pixels = cases.picture(3, 4, 1, dtype="uint8")
    builds = [
        image.rot90,
        lambda x, n: image.resize_images(x, gs.stack([n, 7])),
        lambda x, n: image.resize_image_with_crop_or_pad(x, n, n + 4),
    ]
    for build in builds:
        assert_array_equal(
            *sess.run([build(x, n), build(pixels, 1)], {x: pixels, n: 1}), strict=True
        )
    with pytest.raises(gs.errors.InvalidArgumentError, match="is not inside"):
        sess.run(image.crop_to_bounding_box(x, n, 0, 2, 2), {x: pixels, n: 2})


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: image.flip_left_right(x[0]), r"\[height, width, channels\]"),
        (
            lambda x: image.crop_to_bounding_box(x, 1, 0, 2, 2),
            r"\[2, 2\] at \[1, 0\] is not inside",
        ),
        (lambda x: image.pad_to_bounding_box(x, 0, 0, 1, 9), "is not inside"),
        (lambda x: image.resize_images(x, 4), r"\[height, width\]"),
        (lambda x: image.resize_images(x, [0, 4]), "cannot resize"),
        (lambda x: image.resize_images(x, [4, 4], "lanczos3"), "ResizeMethod"),
        (lambda x: image.adjust_hue(x, 0.1), "three channels"),
        (lambda x: image.random_contrast(x, 2, 1), "below upper"),
        (lambda x: gs.random_crop(x, [1, 1]), "each axis"),
        (lambda x: gs.summary.image("x", x), "takes a batch"),
    ],
)
def test_a_bad_argument_is_refused(fresh_graph, build, words):
    with pytest.raises(ValueError, match=words):
        build(gs.zeros([2, 2, 1]))


def test_a_summary_scales_each_image_and_marks_what_is_not_finite(sess):
    def shown(images, count):
        values = gs.Summary.FromString(sess.run(gs.summary.image("x", images, count))).value
        assert {(own.image.height, own.image.width, own.image.colorspace) for own in values} == {
            images.shape[1:]
        }
        files = {own.tag: io.BytesIO(own.image.encoded_image_string) for own in values}
        return {tag: np.asarray(PIL.Image.open(file))[0].tolist() for tag, file in files.items()}

    grey = np.float32([[0, 1, 4], [-2, 0, 1], [9, 9, 9]]).reshape(3, 1, 3, 1)
    assert shown(grey, 2) == {"x/image/0": [0, 63, 255], "x/image/1": [1, 128, 191]}
    colour = np.float32([[[[0, 0, 2], [9, np.nan, 0]]]])
    assert shown(colour, 1) == {"x_1/image": [[0, 0, 255], [255, 0, 0]]}
    assert shown(np.full((1, 200, 1, 1), 7, np.uint8), 3) == {"x_2/image/0": [7]}
