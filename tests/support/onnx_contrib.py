"""Models of onnxruntime's own ops: one node, or a Llama in the layout that its exporter writes."""

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
from support.onnx_models import reference, run

MICROSOFT = "com.microsoft"


class Weight:
    """An input that the model stores."""

    def __init__(self, array):
        self.array = np.asarray(array)


def _model(nodes, inputs, outputs, weights):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    graph = helper.make_graph(nodes, "g", declared, results, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def write_node(path, op_type, *inputs, outputs="y", domain=MICROSOFT, **attributes):
    """Returns the feeds. Only the last axis of a float input is declared, and "-" is no output."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    weights = {name: x.array for name, x in given.items() if isinstance(x, Weight)}
    feeds = {name: np.asarray(x) for name, x in given.items() if name and name not in weights}
    declared = {
        name: (x.dtype, [None] * (x.ndim - 1) + [x.shape[-1] if x.dtype.kind == "f" else None])
        if x.ndim
        else (x.dtype, [])
        for name, x in feeds.items()
    }
    outputs = [name.strip("-") for name in outputs.split()]
    node = helper.make_node(op_type, names, outputs, "node", domain=domain, **attributes)
    path.write_bytes(_model([node], declared, filter(None, outputs), weights).SerializeToString())
    return feeds


def assert_node_agrees(path, *node, tolerance=2e-5, **attributes):
    feeds = write_node(path, *node, **attributes)
    for ours, theirs in zip(run(path, feeds)[0], reference(path, feeds)[0], strict=True):
        largest = np.abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * largest, strict=True)


def _quantized(weight, symmetric):
    """A matrix `[N, K]` as onnxruntime's quantiser leaves it, with flat scales and zero points."""
    (columns, depth), blocks = weight.shape, -(-weight.shape[1] // 32)
    codes, scales = np.zeros((columns, blocks, 16), "u1"), np.zeros(columns * blocks, weight.dtype)
    zeros = np.zeros(columns * ((blocks + 1) // 2), "u1")
    matrix = np.ascontiguousarray(weight.T)
    quantize_matmul_4bits(codes, matrix, scales, zeros, 32, columns, depth, symmetric)
    return {"codes": codes, "scales": scales} | ({} if symmetric else {"zeros": zeros})


class Llama:
    """`tensors` and `config` are those of a Hugging Face folder. All its products are of int4."""

    def __init__(self, tensors, config, dtype=np.float32, symmetric=True, accuracy_level=0):
        self._tensors, self._dtype, self._symmetric = tensors, dtype, symmetric
        self._nodes, self._weights, self._level = [], {}, accuracy_level
        self._heads, self._groups = config["num_attention_heads"], config["num_key_value_heads"]
        self._depth, self._epsilon = config["hidden_size"] // self._heads, config["rms_norm_eps"]
        layers = range(config["num_hidden_layers"])
        self._caches = [f"{layer}.{kind}" for layer in layers for kind in ("key", "value")]
        rates = config["rope_theta"] ** -(np.arange(0, self._depth, 2) / self._depth)
        angles = np.arange(config["max_position_embeddings"])[:, None] * rates
        self._weights |= {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
        self._weights |= {"one": np.int64([1]), "second": np.array(1)}
        ends = self._add("Sub", self._add("ReduceSum", "attention_mask", "one"), "one")
        total = self._add("Gather", self._add("Shape", "attention_mask"), "second")
        self._lengths = [self._add("Cast", x, to=6) for x in (ends, total)]

        x, change = self._add("Gather", self._stored("model.embed_tokens"), "input_ids"), None
        for layer in layers:
            name = f"model.layers.{layer}"
            y, x = self._norm(f"{name}.input_layernorm", x, change)
            y, x = self._norm(f"{name}.post_attention_layernorm", x, self._attend(y, layer))
            gate, up = (self._product(y, f"{name}.mlp.{own}_proj") for own in ("gate", "up"))
            gated = self._add("Mul", self._add("Mul", gate, self._add("Sigmoid", gate)), up)
            change = self._product(gated, f"{name}.mlp.down_proj")
        y = self._product(self._norm("model.norm", x, change)[0], "lm_head", "model.embed_tokens")
        self._add("Cast", y, to=1, outputs=["logits"])

        inputs = dict.fromkeys(["input_ids", "attention_mask"], (np.int64, [None, None]))
        cache = dtype, [None, self._groups, None, self._depth]
        inputs |= {f"past.{name}": cache for name in self._caches}
        outputs = ["logits", *(f"present.{name}" for name in self._caches)]
        self.model = _model(self._nodes, inputs, outputs, self._weights)

    def _add(self, op_type, *inputs, outputs=None, domain="", **attributes):
        outputs = outputs or [f"{op_type}_{len(self._nodes)}"]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def _stored(self, name):
        self._weights[name] = self._tensors[f"{name}.weight"].astype(self._dtype)
        return name

    def _norm(self, name, x, change):
        options = {"outputs": [f"{name}.y"], "epsilon": self._epsilon}
        if change is None:
            return self._add("SimplifiedLayerNormalization", x, self._stored(name), **options), x
        options["outputs"] += ["", "", f"{name}.sum"]
        inputs = x, change, self._stored(name)
        y = self._add("SkipSimplifiedLayerNormalization", *inputs, domain=MICROSOFT, **options)
        return y, f"{name}.sum"

    def _product(self, x, name, tied=None):
        weight = self._tensors[f"{tied or name}.weight"].astype(self._dtype)
        parts = {f"{name}.{own}": part for own, part in _quantized(weight, self._symmetric).items()}
        self._weights |= parts
        options = {"N": len(weight), "K": weight.shape[1], "accuracy_level": self._level}
        return self._add("MatMulNBits", x, *parts, domain=MICROSOFT, block_size=32, **options)

    def _attend(self, x, layer):
        name, caches = f"model.layers.{layer}.self_attn", self._caches[2 * layer : 2 * layer + 2]
        mixed = self._add(
            "GroupQueryAttention",
            *[self._product(x, f"{name}.{own}_proj") for own in "qkv"],
            *[f"past.{own}" for own in caches],
            *[*self._lengths, "cos", "sin"],
            outputs=[name, *(f"present.{own}" for own in caches)],
            domain=MICROSOFT,
            **{"num_heads": self._heads, "kv_num_heads": self._groups, "do_rotary": 1},
        )
        return self._product(mixed, f"{name}.o_proj")

    def decode(self, step, prompts, count, room=0):
        """Greedy steps of `step(feeds)`, which gives the outputs. Returns the last logits.

        With `room`, the caches and the mask have that length from the start.
        """
        empty = np.zeros((len(prompts), self._groups, room, self._depth), self._dtype)
        ids, caches, total, found = np.int64(prompts), [empty] * len(self._caches), 0, []
        for _ in range(count):
            total += ids.shape[1]
            mask = np.tile(np.arange(room or total) < total, (len(ids), 1)).astype(np.int64)
            feeds = {"input_ids": ids, "attention_mask": mask}
            pairs = zip(self._caches, caches, strict=True)
            logits, *caches = step(feeds | {f"past.{name}": cache for name, cache in pairs})
            found.append(logits[:, -1])
            ids = logits[:, -1:].argmax(-1)
        return np.array(found)
