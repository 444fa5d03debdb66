"""Run by TensorFlow: `large_models.py FOLDER` writes Keras's public models.

Both generations of Keras write them, since they use different ops.
"""

import sys
from pathlib import Path

import keras
import numpy as np
import samples
import tf_keras
from samples import real

folder = Path(sys.argv[1])


def transformer(keras, layers):
    tokens = keras.Input([None], dtype="int32")
    x = layers.Embedding(11, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.Dense(8)(layers.Dense(16, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))


def recurrent(keras, layers):
    tokens = keras.Input([None], dtype="int32")
    x = layers.Embedding(11, 6, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(x)
    x = layers.TimeDistributed(layers.Dense(4))(layers.GRU(5, return_sequences=True)(x))
    return keras.Model(tokens, layers.SimpleRNN(3)(x))


def assorted(keras, layers):
    images = keras.Input([12, 12, 3])
    x = layers.Resizing(10, 10)(layers.RandomFlip()(layers.Rescaling(0.5)(images)))
    x = layers.PReLU()(layers.SeparableConv2D(4, 3, dilation_rate=2, padding="same")(x))
    x = layers.Conv2DTranspose(4, 3, 2, activation="swish")(layers.AveragePooling2D(2)(x))
    x = layers.Cropping2D(1)(layers.UpSampling2D()(layers.GroupNormalization(2)(x)))
    x = layers.Conv2D(4, 3, 2, groups=2, activation="elu")(layers.ZeroPadding2D()(x))
    x = layers.ConvLSTM1D(2, 3, return_sequences=True)(x)
    x = layers.Conv1D(3, 2, padding="causal", dilation_rate=2)(layers.Reshape([-1, 2])(x))
    x += layers.Attention()([x, layers.MaxPooling1D(2)(x)])
    return keras.Model(images, layers.UnitNormalization()(layers.Flatten()(x)))


def application(name, library, path):
    """The statistics are those of some images, so that the signal reaches the last layer."""
    model = getattr(library.applications, name)(weights=None, input_shape=(96, 96, 3), classes=10)
    for layer in model.layers:
        if isinstance(layer, library.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(real(*layer.beta.shape) / 5)
    model(real(8, 96, 96, 3), training=True)
    images = real(2, 96, 96, 3)
    return samples.save(model, path, images), images


ids = np.int32([[3, 1, 6, 2, 9], [5, 4, 0, 0, 0]])
for generation, library in {"keras3": keras, "keras2": tf_keras}.items():
    library.utils.set_random_seed(0)
    loaded, images = application("MobileNetV2", library, folder / f"mobilenet_{generation}")
    samples.freeze(loaded, folder / f"frozen_mobilenet_{generation}.pb", images)
    for build, x in {transformer: ids, recurrent: ids, assorted: real(2, 12, 12, 3)}.items():
        name = f"{build.__name__}_{generation}"
        samples.export(build(library, library.layers), folder / name, x)
application("EfficientNetB0", keras, folder / "efficientnet")
