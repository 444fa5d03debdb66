"""One task of the cluster in plain NumPy, which Ray and Dask run as an actor."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import machine, perceptron
from benchmarks.perceptron import Array
from benchmarks.workloads import WORKERS, Train, large_value


class NumpyTask:
    """Methods return this task's own buffers, uncopied: the peer serialises them anyway."""

    def __init__(self) -> None:
        threadpool_limits(max(1, machine.cores() // WORKERS))
        self._variable: Array = np.empty(0, np.float32)
        self._scratch: Array = np.empty(perceptron.BOUNDS[-1], np.float32)
        self._learning_rate = 0.0

    def hold_large_value(self) -> None:
        self._variable = large_value()

    def hold_weights(self, workload: Train) -> None:
        self._variable = workload.initial_weights()
        self._learning_rate = workload.learning_rate

    def read(self, trigger: object = None) -> Array:
        """Return the variable. Every node of a compiled graph needs an input: `trigger`."""
        return self._variable

    def tanh(self, value: bytes) -> bytes:
        """Take and return raw float32: to pickle a small array costs more than to send it."""
        return np.tanh(np.frombuffer(value, np.float32)).tobytes()

    def tanh_of_array(self, value: Array) -> Array:
        return np.tanh(value)

    def maximum(self, value: Array) -> np.float32:
        return np.float32(value.max())

    def gradient(self, weights: Array, rows: Array, labels: Array) -> Array:
        return perceptron.gradient(weights, rows, labels, out=self._scratch)

    def descend(self, first: Array, second: Array) -> None:
        """Update the weights with the sum of the two workers' gradients."""
        np.add(first, second, out=self._scratch)
        self._scratch *= self._learning_rate
        self._variable -= self._scratch

    def descend_and_read(self, first: Array, second: Array) -> Array:
        self.descend(first, second)
        return self._variable
