"""List a cluster's devices, and train on digits that another task reads, shuffles and batches.

The data is the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository), as scikit-learn ships it.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import graphspan as gs

EPOCHS = 40
BATCH_ROWS = 64
REQUIRED_ACCURACY = 0.95


def add_noise(pixels: gs.Tensor, labels: gs.Tensor) -> tuple[gs.Tensor, gs.Tensor]:
    return pixels + gs.random_normal(gs.shape(pixels), stddev=0.05), labels


def network(pixels: gs.Tensor) -> gs.Tensor:
    """Return the logits. Every call shares the same variables."""
    with gs.variable_scope("network", reuse=gs.AUTO_REUSE):
        hidden = gs.nn.relu(pixels @ gs.get_variable("hidden", [64, 128]))
        return hidden @ gs.get_variable("output", [128, 10])


def device_of(job: str) -> str:
    names = [device.name for device in gs.config.list_logical_devices("CPU")]
    return next(name for name in names if gs.DeviceSpec.from_string(name).job == job)


def main() -> int:
    pixels, labels = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(
        (pixels / 16).astype(np.float32), labels, test_size=0.2, random_state=0, stratify=labels
    )
    gs.set_random_seed(0)

    with gs.LocalCluster({"input": 1, "worker": 1}) as cluster:
        gs.config.experimental_connect_to_cluster(cluster.target)
        print("Devices:")
        for device in gs.config.list_logical_devices():
            print(f"  {device.name}")
        reader, trainer = device_of("input"), device_of("worker")

        batches = (
            gs.data.Dataset.from_tensor_slices((train_pixels, train_labels))
            .shuffle(len(train_labels))
            .batch(BATCH_ROWS)
            .map(add_noise)
            .repeat(EPOCHS)
            .apply(gs.data.experimental.copy_to_device(trainer, source_device=reader))
            .prefetch(2)
        )
        with gs.device(trainer):
            iterator = gs.data.make_initializable_iterator(batches)
            batch_pixels, batch_labels = iterator.get_next()
            losses = gs.nn.sparse_softmax_cross_entropy_with_logits(
                labels=batch_labels, logits=network(batch_pixels)
            )
            train = gs.train.MomentumOptimizer(0.1, momentum=0.9).minimize(gs.reduce_mean(losses))
            predictions = gs.argmax(network(gs.constant(test_pixels)), axis=1)

        # After experimental_connect_to_cluster, a session without a target runs on that cluster.
        with gs.Session() as session:
            session.run([gs.global_variables_initializer(), iterator.initializer])
            steps = 0
            try:
                while True:
                    session.run(train)
                    steps += 1
            except gs.errors.OutOfRangeError:
                print(f"{steps} batches went from {reader} to {trainer}")
            accuracy = float(np.mean(session.run(predictions) == test_labels))

    print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} digits")
    if accuracy < REQUIRED_ACCURACY:
        print(f"FAILED: the accuracy is below {REQUIRED_ACCURACY:.0%}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
