"""The models, their batches, and the losses that plain PyTorch gets."""

import torch
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = ("minilm", "resnet")
ROWS, TOKENS, PIXELS = 16, 64, 64
LEARNING_RATE = 2e-5
CHECKED_STEPS = 3

Batch = dict[str, torch.Tensor]


def build(model: str, dropout: bool = True) -> tuple[torch.nn.Module, Batch]:
    """A classifier in training mode, and a batch with labels. Both are the same at every call."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if model == "minilm":
        rates = {} if dropout else {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        module = transformers.BertForSequenceClassification.from_pretrained(MINILM, **rates)
        lengths = torch.randint(TOKENS // 2, TOKENS + 1, (ROWS, 1))
        batch = {
            "input_ids": torch.randint(1, module.config.vocab_size, (ROWS, TOKENS)),
            "attention_mask": (torch.arange(TOKENS) < lengths).long(),
        }
    else:
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        module = transformers.ResNetForImageClassification(config)
        batch = {"pixel_values": torch.randn(ROWS, 3, PIXELS, PIXELS)}
    return module.train(), batch | {"labels": torch.randint(module.config.num_labels, (ROWS,))}


def part_of(batch: Batch, index: int, count: int) -> Batch:
    return {name: x.chunk(count)[index] for name, x in batch.items()}


def expected_losses(model: str, parts: int) -> list[float]:
    """Those of the first steps without dropout, if batch norm sees each of `parts` by itself."""
    module, batch = build(model, dropout=False)
    optimizer = torch.optim.AdamW(module.parameters(), LEARNING_RATE, fused=True)
    losses = []
    for _ in range(CHECKED_STEPS):
        optimizer.zero_grad()
        loss = sum(module(**part_of(batch, index, parts)).loss for index in range(parts)) / parts
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
