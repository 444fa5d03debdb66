"""MiniLM with 8-bit weights against the float32 model, in this process and on one thread.

Run it with `python -m benchmarks.quantized`.
"""

import statistics
import time

import numpy as np
from huggingface_hub import hf_hub_download
from threadpoolctl import threadpool_limits

import graphspan as gs

TARGET = 2.0
# Batch size, length, and how many steps to time.
SIZES = [(1, 16, 60), (4, 64, 15), (16, 128, 7)]


def main() -> None:
    files = ["onnx/model.onnx", "onnx/model_quantized.onnx"]
    models = [gs.import_onnx(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)) for file in files]
    config = gs.ConfigProto(intra_op_parallelism_threads=1)
    print("tokens     float32    quantized    ratio")
    with threadpool_limits(1), gs.Session(config=config) as session:
        for batch, length, steps in SIZES:
            ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
            inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
            times: list[list[float]] = [[] for _ in models]
            for _ in range(2 + steps):
                for model, spent in zip(models, times, strict=True):
                    feeds = {model.inputs[name]: value for name, value in inputs.items()}
                    start = time.perf_counter()
                    session.run(model.outputs, feeds)
                    spent.append(time.perf_counter() - start)
            plain, quantized = (1000 * statistics.median(spent[2:]) for spent in times)
            print(
                f"{batch:2} x {length:<3} {plain:6.1f} ms {quantized:9.1f} ms "
                f"{quantized / plain:7.2f}x  (must be at most {TARGET:g}x)"
            )


if __name__ == "__main__":
    main()
