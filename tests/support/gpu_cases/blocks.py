"""Weights that are stored as blocks of codes."""

import functools

import numpy as np
from support.gpu_cases import case
from support.op_checks import sample

import graphspan as gs

CODES = np.random.default_rng(0).integers(0, 256, (5, 3, 16), np.uint8)
SCALES, ZEROS = np.float16(sample(5, 3) / 64), CODES[..., 0] % 16

for bits, given in (8, (CODES, SCALES)), (4, (CODES, SCALES, ZEROS)):
    dequantize = functools.partial(gs.linalg.dequantize_blocks, bits=bits)
    case(f"dequantize_blocks-{bits}", dequantize, *given)
    multiply = functools.partial(gs.linalg.quantized_matmul, bits=bits, round_x=False)
    case(f"quantized_matmul-{bits}", multiply, np.float32(sample(2, 3 * 128 // bits - 5)), *given)
