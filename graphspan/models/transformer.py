"""The network, written as for one machine. Only its variables say how they are split."""

import contextlib
from typing import NamedTuple

import graphspan as gs
from graphspan.models.config import DecoderConfig
from graphspan.models.weights import BLOCK, Matrix, Weights, split


class Places(NamedTuple):
    """Where each of some tokens stands: its sequence, its position, and that one's angles."""

    sequences: gs.Tensor
    positions: gs.Tensor
    cos: gs.Tensor
    sin: gs.Tensor


class Layer:
    """Attention is split by heads of keys, and the feed-forward part by blocks of columns.

    Each of the two ends in a sum over the devices, and nothing else travels.
    """

    def __init__(
        self, config: DecoderConfig, weights: Weights, index: int, mesh: gs.Mesh | None
    ) -> None:
        self._config, self._weights, self._mesh = config, weights, mesh
        self._prefix = f"model.layers.{index}"
        hidden, depth, heads = config.hidden_size, config.head_dim, config.num_kv_heads
        self._group = group = config.num_heads // heads

        self._attention_scale = self._vector("input_layernorm.weight", hidden)
        widths = {"q_proj": group * depth, "k_proj": depth, "v_proj": depth}
        self._qkv = self._spreading("self_attn", widths, heads, config.qkv_bias)
        if config.qk_norm:
            self._query_scale = self._vector("self_attn.q_norm.weight", depth)
            self._key_scale = self._vector("self_attn.k_norm.weight", depth)
        self.cache = gs.nn.KeyValueCache(
            heads, depth, window=config.windows[index], sharding=split(mesh, 0, heads), name="cache"
        )
        weights.variables.append(self.cache.variable)
        self._output = self._joining("self_attn.o_proj", heads, group * depth, config.output_bias)

        self._mlp_scale = self._vector("post_attention_layernorm.weight", hidden)
        columns = config.intermediate_size
        width = next(n for n in range(min(BLOCK, columns), columns + 1) if columns % n == 0)
        blocks = columns // width
        self._gate = self._spreading("mlp", {"gate_proj": width}, blocks, config.mlp_bias)
        self._up = self._spreading("mlp", {"up_proj": width}, blocks, config.mlp_bias)
        self._down = self._joining("mlp.down_proj", blocks, width, config.mlp_bias)

    def __call__(self, x: gs.Tensor, places: Places) -> tuple[gs.Tensor, gs.Tensor]:
        """The next hidden states, `[tokens, hidden]`, and the tensor that has filled the cache."""
        config, group, epsilon = self._config, self._group, self._config.norm_epsilon
        heads, depth = config.num_kv_heads, config.head_dim

        qkv = self._qkv(gs.nn.rms_norm(x, self._attention_scale, epsilon))
        qkv = gs.reshape(qkv, [-1, heads, group + 2, depth])
        query, key, value = qkv[:, :, :group], qkv[:, :, group], qkv[:, :, group + 1]
        if config.qk_norm:
            query = gs.nn.rms_norm(query, self._query_scale, epsilon)
            key = gs.nn.rms_norm(key, self._key_scale, epsilon)
        query = gs.nn.rotary_embedding(query, places.cos[:, None], places.sin[:, None])
        key = gs.nn.rotary_embedding(key, places.cos, places.sin)
        attended = self.cache.attend(query, key, value, places.sequences, places.positions)
        x += self._output(gs.reshape(attended, [-1, heads, group * depth]))

        normed = gs.nn.rms_norm(x, self._mlp_scale, epsilon)
        gate = self._gate(normed)
        return x + self._down(gate * gs.sigmoid(gate) * self._up(normed)), attended

    def _vector(self, name: str, length: int) -> gs.Tensor:
        return self._weights.vector(f"{self._prefix}.{name}", length, self._mesh)

    def _spreading(
        self, module: str, widths: dict[str, int], groups: int, biased: bool
    ) -> "Linear":
        """Some projections of the hidden states as one, with their outputs side by side."""

        def joined(kind: str, *inputs: int) -> gs.Tensor:
            parts = []
            for name, width in widths.items():
                key = f"{self._prefix}.{module}.{name}.{kind}"
                stored = weights.read(key, groups * width, *inputs)
                parts.append(gs.reshape(stored, [groups, width, *inputs]))
            return gs.concat(parts, 1)

        weights, mesh, name = self._weights, self._mesh, "_".join(widths)
        stored, bias = joined("weight", self._config.hidden_size), None
        if biased:
            bias = weights.keep(gs.cast(joined("bias"), gs.float32), f"{name}/bias", mesh, 0)
        return Linear(Matrix(weights, name, stored, mesh, 0, weights.bits), bias)

    def _joining(self, name: str, groups: int, width: int, biased: bool) -> "Linear":
        """A projection back to the hidden states."""
        weights, hidden = self._weights, self._config.hidden_size
        stored = weights.read(f"{self._prefix}.{name}.weight", hidden, groups * width)
        stored = gs.reshape(stored, [hidden, groups, width])
        matrix = Matrix(weights, name, stored, self._mesh, 1, weights.bits)
        return Linear(matrix, self._vector(f"{name}.bias", hidden) if biased else None)


class Linear(NamedTuple):
    """A matrix, and perhaps a bias."""

    matrix: Matrix
    bias: gs.Tensor | None

    def __call__(self, x: gs.Tensor) -> gs.Tensor:
        return self.matrix(x) if self.bias is None else self.matrix(x) + self.bias


class Transformer:
    """The layers are shared out among `stages`, in order. A stage of None is left to placement."""

    def __init__(
        self, config: DecoderConfig, weights: Weights, stages: list[gs.Mesh | None]
    ) -> None:
        self.config, self.last_stage = config, stages[-1]
        self._layers, self._stages = [], []
        self._anchors: dict[str | int, gs.Operation] = {}
        # The variables in groups, of which each is small enough to load in one step.
        self.loads: list[list[gs.Variable]] = []

        def end_load() -> None:
            self.loads.append(weights.variables[sum(map(len, self.loads)) :])

        def table(name: str, mesh: gs.Mesh | None) -> Matrix:
            stored = weights.read(f"{name}.weight", config.vocab_size, config.hidden_size)
            stored = gs.reshape(stored, [config.vocab_size, 1, config.hidden_size])
            # Four bits cost these tables more accuracy than any other matrix.
            with self._together(name):
                made = Matrix(weights, name, stored, mesh, 0, weights.bits and 8)
            end_load()
            return made

        tied = config.tied_embeddings
        self._embeddings = table("model.embed_tokens", stages[-1 if tied else 0])
        self._head = self._embeddings if tied else table("lm_head", stages[-1])
        self._scale = weights.vector("model.norm.weight", config.hidden_size, stages[-1])
        for index in range(config.num_layers):
            self._stages.append(stages[index * len(stages) // config.num_layers])
            with gs.name_scope(f"layer_{index}"), self._together(index):
                self._layers.append(Layer(config, weights, index, self._stages[-1]))
            end_load()
        self.caches = [layer.cache for layer in self._layers]

    def __call__(self, tokens: gs.Tensor, places: Places) -> tuple[gs.Tensor, gs.Tensor]:
        """The logits after each token, and a tensor that needs only the caches to be filled."""
        with self._together("model.embed_tokens"):
            x = self._embeddings.rows(tokens)
        places = places._replace(cos=places.cos[:, None], sin=places.sin[:, None])
        for index, (layer, stage) in enumerate(zip(self._layers, self._stages, strict=True)):
            with gs.name_scope(f"layer_{index}"), self._together(index):
                x, attended = layer(copied(x, stage), places)
        x = gs.nn.rms_norm(copied(x, self.last_stage), self._scale, self.config.norm_epsilon)
        with self._together("model.embed_tokens" if self.config.tied_embeddings else "lm_head"):
            return gs.reshape(self._head(x), [-1, self.config.vocab_size]), attended

    def _together(self, part: str | int) -> contextlib.AbstractContextManager[object]:
        """Where placement chooses, keep the work of a layer or a table beside its weights.

        It plans one step at a time, and would otherwise fetch weights anew in every step.
        """
        if self.last_stage is not None:
            return contextlib.nullcontext()
        if part not in self._anchors:
            self._anchors[part] = gs.no_op()
        return gs.colocate_with(self._anchors[part])


def copied(x: gs.Tensor, mesh: gs.Mesh | None) -> gs.Tensor:
    """Whole on every device of the mesh, if there is one."""
    return x if mesh is None else gs.shard(x, mesh.split())
