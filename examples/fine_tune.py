"""Fine-tune a pretrained PyTorch transformer on two workers, and load the result back into PyTorch.

It learns to tell whether a sentence is about cooking, sport or computers. The first run downloads
all-MiniLM-L6-v2 (90 MB) from the Hugging Face hub. It needs the packages torch and transformers.
"""

import argparse
import itertools

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import graphspan as gs

NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = {
    "cooking": ["baking bread", "a tomato sauce", "roast potatoes", "chopping onions"],
    "sport": ["the cup final", "a tennis match", "marathon training", "the penalty kick"],
    "computers": ["a new compiler", "the database index", "a memory leak", "the network driver"],
}
FRAMES = ["We talked about {} all evening.", "She wrote a book on {}.", "Tell me about {}."]
UNSEEN = ["Simmer the soup with garlic.", "The goalkeeper saved it.", "My laptop will not boot."]


def fine_tune(module: torch.nn.Module, batch: dict[str, torch.Tensor], steps: int) -> None:
    """Each worker takes half of the batch, and has a copy of the weights."""
    mesh = gs.Mesh({"data": 2})
    fed = {name: gs.placeholder(gs.int64, value.shape) for name, value in batch.items()}
    model = gs.import_torch(
        module.train(),
        batch,
        trainable=True,
        input_map={name: gs.shard(x, mesh.split("data")) for name, x in fed.items()},
        shardings={"*": mesh.split()},
    )
    loss, count = model.outputs["loss"], gs.train.get_or_create_global_step()
    rate = gs.train.linear_warmup(lambda at: gs.train.cosine_decay(3e-4, at, steps), count, 3)
    optimizer = gs.train.AdamWOptimizer(rate, exclude_from_weight_decay=["bias", "LayerNorm"])
    gradients, variables = zip(*optimizer.compute_gradients(loss), strict=True)
    clipped, _ = gs.clip_by_global_norm(gradients, 1.0, sum_duplicates=True)
    step = optimizer.apply_gradients(zip(clipped, variables, strict=True), count)

    with gs.LocalCluster({"worker": 2}) as cluster, gs.Session(cluster.target) as session:
        session.run(gs.global_variables_initializer())
        for number in range(1, steps + 1):
            value, _ = session.run([loss, step], {fed[name]: x for name, x in batch.items()})
            print(f"step {number:2}: loss {value:.3f}")
        module.load_state_dict(model.state_dict(session), strict=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    module = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(TOPICS))
    pairs = [
        (frame.format(subject), label)
        for label, subjects in enumerate(TOPICS.values())
        for frame, subject in itertools.product(FRAMES, subjects)
    ]
    sentences, labels = zip(*pairs, strict=True)
    batch = dict(tokenizer(list(sentences), padding=True, return_tensors="pt"))
    fine_tune(module, batch | {"labels": torch.tensor(labels)}, steps)

    # From here on it is PyTorch alone.
    logits = module.eval()(**tokenizer(UNSEEN, padding=True, return_tensors="pt")).logits
    for sentence, label in zip(UNSEEN, logits.argmax(1), strict=True):
        print(f"{list(TOPICS)[label]:>9}: {sentence}")


if __name__ == "__main__":
    main()
