"""Embed sentences with a published ONNX model, and rank them by their similarity to a query.

The first run downloads all-MiniLM-L6-v2 (90 MB) from the Hugging Face hub.
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import graphspan as gs

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my program run faster?"
SENTENCES = [
    "The cat slept on the warm windowsill all afternoon.",
    "She finished the marathon in under four hours.",
    "Profile the code, then optimise the slowest functions.",
    "Knead the dough and leave it to rise overnight.",
    "Adding an index made the database query ten times quicker.",
    "The central bank raised interest rates again.",
]


def tokenize(texts: list[str]) -> dict[str, list[list[int]]]:
    """The model's inputs, padded to the longest text. One over 128 tokens is cut short."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(texts)
    return {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
    }


def similarities(query: str, sentences: list[str], target: str) -> NDArray[np.float32]:
    """The cosine between the query's embedding and each sentence's."""
    model = gs.import_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    # The model's nodes are ordinary ones, so the rest is built onto them and runs in the same step.
    mask = gs.expand_dims(gs.cast(model.inputs["attention_mask"], gs.float32), -1)
    embeddings = gs.nn.l2_normalize(gs.reduce_sum(model.outputs["last_hidden_state"] * mask, 1), 1)
    cosines = gs.reduce_sum(embeddings[1:] * embeddings[0], 1)
    feeds = {model.inputs[name]: rows for name, rows in tokenize([query, *sentences]).items()}
    with gs.Session(target) as session:
        return session.run(cosines, feeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--target", default="", help="a cluster; by default this process")
    options = parser.parse_args()
    scores = similarities(options.query, options.sentences, options.target)
    print(options.query)
    for index in np.argsort(-scores):
        print(f"{scores[index]:7.3f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
