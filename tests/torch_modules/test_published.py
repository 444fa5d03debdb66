"""Models that others wrote: outputs and gradients, on one worker and on three."""

import pytest
import torch
import transformers as hf
from support.clusters import DEVICES
from support.needs import missing
from support.torch_checks import (
    DYNAMIC,
    assert_close,
    dense_gradients,
    randn,
    tensors_in,
    weighting,
)

import graphspan as gs

LAYERS = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
WORDS = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def text(batch, length, config):
    ids = randn(batch, length).mul(99).long() % 50
    mask = torch.arange(length) < length - torch.arange(batch)[:, None] % 3
    given = {"input_ids": ids, "attention_mask": mask.long()}
    return given | ({"decoder_input_ids": ids[:, 1:].clone()} if config.is_encoder_decoder else {})


def images(batch, length, config):
    size = getattr(config, "image_size", 32)
    return {"pixel_values": randn(batch, 3, size, size)}


def sound(batch, length, config):
    return {"input_features": randn(batch, config.num_mel_bins, 2 * config.max_source_positions)}


# The class, the inputs, the options of a tiny one, and the name of a real one.
MODELS = {
    "bert": (hf.BertModel, text, LAYERS | WORDS, "sentence-transformers/all-MiniLM-L6-v2"),
    "gpt2": (
        hf.GPT2LMHeadModel,
        text,
        {"n_embd": 16, "n_layer": 1, "n_head": 2} | WORDS,
        "distilbert/distilgpt2",
    ),
    "t5": (
        hf.T5ForConditionalGeneration,
        text,
        {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2} | WORDS,
        "google-t5/t5-small",
    ),
    "vit": (
        hf.ViTForImageClassification,
        images,
        LAYERS | {"image_size": 32},
        "google/vit-base-patch16-224",
    ),
    "resnet": (
        hf.ResNetForImageClassification,
        images,
        {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "microsoft/resnet-50",
    ),
    "convnext": (
        hf.ConvNextModel,
        images,
        {
            "num_stages": 2,
            "hidden_sizes": [4, 8],
            "depths": [1, 1],
            "image_size": 32,
            "layer_scale_init_value": 1.0,
        },
        "facebook/convnext-tiny-224",
    ),
    "whisper": (
        hf.WhisperModel,
        sound,
        {
            "d_model": 16,
            "encoder_layers": 1,
            "decoder_layers": 1,
            "encoder_attention_heads": 2,
            "decoder_attention_heads": 2,
            "encoder_ffn_dim": 24,
            "num_mel_bins": 6,
            "max_source_positions": 9,
        }
        | WORDS,
        "openai/whisper-tiny",
    ),
    "llama": (
        hf.LlamaForCausalLM,
        text,
        LAYERS | WORDS | {"num_key_value_heads": 1},
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
}
# The options of a tiny one. Those that would start a layer at zero are off.
TIMM_MODELS = {
    "resnet18.a1_in1k": {"channels": (4, 8, 8, 16), "zero_init_last": False},
    "convnext_atto.d2_in1k": {"depths": (1, 1, 1, 1), "dims": (4, 8, 8, 16), "ls_init_value": 1.0},
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": {"img_size": 64, "embed_dim": 24, "depth": 2},
}


def downloaded(load, name, **options):
    try:
        return load(name, **options)
    except OSError as error:
        missing(f"cannot download {name}: {error}")


def build(name, is_real):
    kind, _, options, real = MODELS[name]
    torch.manual_seed(0)
    if is_real:
        module = downloaded(kind.from_pretrained, real, dtype=torch.float32)
    else:
        module = kind(kind.config_class(**options))
    for own in module.modules():  # A cache is no tensor, and so cannot be exported.
        if hasattr(own, "config"):
            own.config.use_cache = False
    return (module.encoder if name == "whisper" else module).eval()


def dynamic(inputs):
    return {
        key: dict.fromkeys([0, 1][: 2 if x.ndim == 2 else 1], DYNAMIC) for key, x in inputs.items()
    }


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.slow, id="real")])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_match_pytorch(name, is_real, cluster, fresh_graph):
    module, make = build(name, is_real), MODELS[name][1]
    compare(module, make(2, 5, module.config), make(4, 7, module.config), is_real, cluster)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["tiny", "training", "real"])
@pytest.mark.parametrize("name", TIMM_MODELS)
def test_those_of_timms_models_do_too(name, mode, cluster, fresh_graph):
    timm = pytest.importorskip("timm", reason="`make test-torch` installs timm")
    torch.manual_seed(0)
    if mode == "real":
        module = downloaded(timm.create_model, name, pretrained=True).eval()
    else:
        module = timm.create_model(name, **TIMM_MODELS[name]).train(mode == "training")
    size = 224 if mode == "real" else 64
    example, given = ({"x": randn(batch, 3, size, size)} for batch in (2, 4))
    compare(module, example, given, mode == "real", cluster)


def compare(module, example, given, is_real, cluster):
    expected = tensors_in(module(**given))
    weights = [weighting(y) for y in expected]
    parameters = {key: own for key, own in module.named_parameters() if own.requires_grad}
    slopes = torch.autograd.grad(expected, [*parameters.values()], weights, materialize_grads=True)

    mesh, feeds, batch = gs.Mesh({"data": 3}, DEVICES[:2] + DEVICES[3:4]), {}, {}
    for key, x in given.items():
        batch[key] = gs.placeholder(x.numpy().dtype, [None] * x.ndim)
    split = {key: gs.identity(gs.shard(x, mesh.split("data"))) for key, x in batch.items()}
    model = gs.import_torch(module, example, dynamic(example), True, input_map=split)
    outputs = list(model.outputs.values())
    loss = sum(gs.reduce_sum(y * w.numpy()) for y, w in zip(outputs, weights, strict=True))
    fetches = [*outputs, *dense_gradients(loss, [model.variables[key] for key in parameters])]
    largest = max(float(slope.abs().max()) for slope in slopes)
    with gs.Session(cluster.target, config=gs.ConfigProto(isolate_session_state=True)) as session:
        session.run(gs.global_variables_initializer())
        # Feeding the split tensors themselves leaves the mesh out of the step.
        for inputs, devices in (split, 1), (batch, 3):
            feeds = {inputs[key]: x for key, x in given.items()}
            found = session.run(fetches, feeds)
            plan = session.explain(fetches, feeds)
            assert len(plan.devices) >= devices and bool(plan.collectives) == (devices > 1)
            for key, y, wanted in zip(model.outputs, found, expected, strict=False):
                assert_close(y, wanted, key)
            for key, y, wanted in zip(parameters, found[len(outputs) :], slopes, strict=True):
                assert_close(y / largest, wanted / largest, key, 1e-3 if is_real else 1e-5)
