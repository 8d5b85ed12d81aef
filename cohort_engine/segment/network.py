"""A small network that scores each sample of a band as a layer's edge.

It runs on the host, in whole numbers that float32 holds exactly, so the order in which a machine adds them up cannot
change a cost.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from cohort_engine.backend import imaging

UNIT = 128  # What 1 is in a cue, an activation and a weight.
LARGEST = 8 * UNIT - 1  # Of a cue or an activation.
_BATCH = 4096

Network = list[tuple[NDArray[np.float32], NDArray[np.float32]]]  # Each layer's weights and bias.


@cache
def load(name: str) -> Network:
    layers = json.loads((files("cohort_engine.segment") / name).read_text())
    return [(np.array(layer["weights"], np.float32), np.array(layer["bias"], np.float32)) for layer in layers]


def stacked(cues: Sequence[NDArray]) -> NDArray[np.int16]:
    """`(cue, bscan, ascan, sample)`, in whole numbers. The first cue has the full shape."""
    inputs = np.empty((len(cues), *cues[0].shape), np.int16)
    for row, cue in zip(inputs, cues, strict=True):
        row[...] = np.rint(np.clip(cue * UNIT, -LARGEST, LARGEST))
    return inputs


def scores(network: Network, cues: Sequence[NDArray]) -> NDArray[np.float32]:
    """The logarithm of each sample's chance, but for a constant in each A-scan."""
    inputs, (*hidden, (last, _)) = stacked(cues).reshape(len(cues), -1), network
    outputs = np.empty(inputs.shape[1], np.float32)
    for start in range(0, outputs.size, _BATCH):
        active = inputs[:, start : start + _BATCH].astype(np.float32)
        for weights, bias in hidden:
            active = np.clip(np.rint((weights @ active) / UNIT) + bias[:, None], 0, LARGEST)
        outputs[start : start + _BATCH] = last[0] @ active
    return outputs.reshape(cues[0].shape) / np.float32(UNIT**2)


def chances(logarithms: NDArray) -> NDArray[np.float32]:
    """Close to a softmax down each A-scan. Machines round `exp` differently, and squares alike."""
    odds = np.maximum(1 + (logarithms - logarithms.max(axis=-1, keepdims=True)) / 32, 0.5)
    for _ in range(5):
        odds = np.square(odds)
    return odds / imaging.running(np.add, odds)[..., -1:]
