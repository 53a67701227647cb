"""Plain NumPy functions to try the command line on.

fuseir inspect examples/model.py:layer --arg 'f32[N, 128]' --arg 'f32[128, 128]' --arg 'f32[128]'
"""

import numpy as np


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred * centred).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def layer(x, w, bias):
    scaled = x / np.abs(x).max(axis=-1, keepdims=True)
    hidden = scaled @ w
    return np.tanh(hidden + bias)
