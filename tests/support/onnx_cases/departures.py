"""Where onnxruntime or ONNX's reference implementation departs from ONNX's specification.

In such a case graphspan is compared with the other one alone.
"""

import numpy as np

# By implementation and op type, the functions that say whether it departs in a case.
_DEPARTURES = {}


def departure(implementations, op_types):
    """Register the function for these implementations and ops, which spaces separate."""

    def register(function):
        for implementation in implementations.split():
            for op_type in op_types.split():
                _DEPARTURES.setdefault((implementation, op_type), []).append(function)
        return function

    return register


def departs(implementation, case):
    return any(f(case) for f in _DEPARTURES.get((implementation, case.op_type), ()))


def _spans(case):
    return (np.array(case.attributes["kernel_shape"]) - 1) * case.attributes.get("dilations", 1) + 1


def _pads_itself(case):
    return case.attributes.get("auto_pad", "").startswith("SAME")


@departure("onnxruntime", "ArgMax ArgMin Hardmax ReduceLogSumExp ReduceMax ReduceMin")
def sees_nan_only_in_some_places(case):
    return case.x.dtype.kind == "f" and np.isnan(case.x).any()


@departure("onnxruntime", "Sign")
def gives_a_float16_nan_no_sign(case):
    return case.x.dtype == np.float16 and np.isnan(case.x).any()


@departure("onnxruntime", "ReduceMean")
def takes_the_mean_of_nothing_as_zero(case):
    return case.x.size == 0


@departure("onnxruntime", "MeanVarianceNormalization")
def adds_no_epsilon(case):
    return not case.x.any()


@departure("reference", "MeanVarianceNormalization")
def rounds_epsilon_to_zero(case):
    return case.x.dtype == np.float16 and not case.x.any()


@departure("onnxruntime", "Clip")
def makes_infinity_finite_on_a_side_without_a_bound(case):
    return case.opset >= 11 and len(case.inputs) < 3 and np.isinf(case.x).any()


@departure("onnxruntime reference", "LogSoftmax")
def gives_numbers_beside_nan_and_infinity_in_float64(case):
    return case.x.dtype == np.float64 and not (case.x < np.inf).all()


@departure("onnxruntime", "MatMulInteger QLinearMatMul")
def leaves_an_empty_sum_unset(case):
    return case.x.shape[-1] == 0


@departure("onnxruntime", "Attention")
def aligns_one_causal_query_with_the_last_of_several_new_keys(case):
    queries, keys = (case.inputs[name].shape[-2] for name in ("x0", "x1"))
    return case.attributes.get("is_causal") and "x4" in case.inputs and queries == 1 < keys


@departure("reference", "ReduceMean")
def casts_nan_to_an_integer(case):
    return case.x.size == 0 and case.x.dtype.kind != "f"


@departure("onnxruntime", "ReduceLogSumExp")
def truncates_each_exponential_of_an_integer(case):
    return case.x.dtype.kind != "f"


@departure("onnxruntime", "Slice")
def goes_backwards_to_the_front_if_the_end_is_the_largest_integer(case):
    ends, steps = case.inputs.get("x2"), case.inputs.get("x4")
    return steps is not None and ((steps < 0) & (ends >= 2**31 - 1)).any()


@departure("onnxruntime", "Gather")
def copies_only_the_first_string_of_a_row(case):
    return case.x.dtype.kind == "O" and case.x.ndim > 1


@departure("reference", "QLinearMatMul")
def broadcasts_a_scalar_product_against_its_scale(case):
    return case.x.ndim == 1 == case.inputs["x3"].ndim


@departure("onnxruntime", "Shrink")
def computes_float64_in_float32(case):
    return case.x.dtype == np.float64 and (abs(case.x) > 1e38).any()


@departure("onnxruntime", "NonZero")
def takes_a_scalar_as_a_vector(case):
    return case.x.ndim == 0


@departure("onnxruntime", "AveragePool LpPool MaxPool")
def leaves_dilations_out_of_automatic_padding(case):
    return _pads_itself(case) and (_spans(case) > case.attributes["kernel_shape"]).any()


@departure("reference", "MaxPool")
def puts_the_odd_element_of_lower_padding_at_the_end(case):
    return case.attributes.get("auto_pad") == "SAME_LOWER"


@departure("onnxruntime", "Einsum Scan")
def may_end_its_process_on_an_empty_input(case):
    return case.x.size == 0


@departure("onnxruntime reference", "AveragePool LpPool MaxPool ConvTranspose")
def pads_by_less_than_nothing_if_the_stride_passes_the_window(case):
    return _pads_itself(case) and (_spans(case) < case.attributes.get("strides", 1)).any()


@departure("onnxruntime", "Col2Im")
def misplaces_blocks_of_three_dimensions(case):
    return case.inputs["x1"].size == 3


@departure("onnxruntime", "DFT")
def does_not_fit_a_onesided_spectrum_to_the_length(case):
    options = case.attributes
    return options.get("inverse") and options.get("onesided") and "x1" in case.inputs


@departure("onnxruntime", "Resize")
def does_not_extrapolate_integers(case):
    crops = case.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return crops and case.x.dtype.kind != "f" and "extrapolation_value" in case.attributes


@departure("onnxruntime reference", "Loop")
def loses_stacked_strings(case):
    return case.x.dtype.kind == "O"


@departure("reference", "RNN GRU LSTM")
def ignores_lengths_clipping_and_activations(case):
    ignored = {"clip", "activations", "input_forget"} & case.attributes.keys()
    return bool(ignored) or "x4" in case.inputs


@departure("reference", "Hardmax Softmax LogSoftmax")
def knows_only_the_newer_meaning_of_axis(case):
    return case.opset < 13


@departure("reference", "Erf")
def rounds_to_float32_before_it_truncates(case):
    return case.x.dtype.kind != "f"


@departure("reference", "QuantizeLinear")
def overflows_before_it_saturates(case):
    return (abs(case.x.astype("d")) > 1e4).any()


@departure("reference", "QLinearConv")
def broadcasts_the_scales_of_filters_as_if_for_images(case):
    return case.x.ndim != 4


@departure("reference", "ReduceSumSquare ReduceL1")
def widens_integers(case):
    return case.x.dtype in (np.int32, np.uint32)


@departure("reference", "CenterCropPad Trilu")
def fills_strings_with_a_number(case):
    return case.x.dtype.kind == "O"


@departure("reference", "OneHot")
def does_not_truncate_indices(case):
    return (case.x % 1).any()
