"""Fits the network of `rnfl_bottom` on simulated lines. It reads no real scan.

python validation/fit_rnfl.py cohort_engine/segment/rnfl_network.json [--lines 5000] [--epochs 7]
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import log_softmax, softmax
from varied_lines import varied_line

from cohort_engine.segment.network import LARGEST, UNIT, stacked
from cohort_engine.segment.rnfl_network import rnfl_cues

SEED = 1991
WIDTHS = 48, 24
ASCANS_PER_LINE, SAMPLES, BATCH = 28, 24, 128
RATE, DECAY, JITTER = 6e-3, 0.03, 0.03


def examples(n_lines):
    """Cues `(ascan, sample, cue)`, each sample's share of the true edge, and the log of how many it stands for."""
    rng, found = np.random.default_rng(SEED), []
    for index in range(n_lines):
        line = varied_line([SEED, index])
        band, cues = rnfl_cues(line.volume, line.ilm_um, line.membrane_um, line.from_disc_um)
        steps = band.below(line.rnfl_bottom_um)[0] / band.step_um
        usable = np.flatnonzero((steps[:, 0] < 0) & (steps[:, -1] > 0))
        if not usable.size:
            continue
        ascans = rng.choice(usable, ASCANS_PER_LINE)
        steps, inputs = steps[ascans], stacked(cues)[:, 0].transpose(1, 2, 0)
        # The five samples beside the edge, and a random draw of the rest, stand for the whole A-scan.
        samples = np.argsort(rng.random(steps.shape) - (np.abs(steps) < 2.5), axis=1)[:, :SAMPLES]
        steps = np.take_along_axis(steps, samples, 1)
        stands_for = np.where(np.abs(steps) < 2.5, 1, (inputs.shape[1] - 5) / (SAMPLES - 5))
        # Spreading the edge over its neighbours lets their mean place it between samples.
        share = softmax(-0.5 * (steps / 0.6) ** 2, axis=1)
        found.append((inputs[ascans[:, None], samples], share, np.log(stands_for, dtype=np.float32)))
    return [np.concatenate(part) for part in zip(*found, strict=True)]


def gradients(layers, inputs, share, offset):
    """The cross-entropy of a softmax down each A-scan, and its gradient in each weight and bias."""
    actives = [inputs.reshape(-1, inputs.shape[-1])]
    for weights, bias in layers[:-1]:
        actives.append(np.clip(actives[-1] @ weights.T + bias, 0, LARGEST / UNIT))
    log_share = log_softmax((actives[-1] @ layers[-1][0].T).reshape(share.shape) + offset, axis=1)
    error, slopes = (np.exp(log_share) - share).reshape(-1, 1) / len(share), []
    for depth in reversed(range(len(layers))):
        slopes[:0] = error.T @ actives[depth], np.ones(len(error), np.float32) @ error
        if depth:
            error = np.dot(error, layers[depth][0]) * ((actives[depth] > 0) & (actives[depth] < LARGEST / UNIT))
    return -(share * log_share).sum() / len(share), slopes


def fit(inputs, share, offset, epochs):
    """Adam with weight decay, at a rate that falls to zero."""
    rng = np.random.default_rng(SEED)
    layers = [
        (rng.standard_normal((after, before), np.float32) * before**-0.5, np.zeros(after, np.float32))
        for before, after in pairwise((inputs.shape[-1], *WIDTHS, 1))
    ]
    parameters = [array for layer in layers for array in layer]
    means, squares = ([np.zeros_like(array) for array in parameters] for _ in range(2))
    batches = np.concatenate([rng.permutation(len(inputs)) for _ in range(epochs)])
    batches, losses = np.array_split(batches, len(batches) // BATCH), []
    for step, batch in enumerate(batches):
        # Upsetting each cue throughout an A-scan keeps the fit from leaning on fine details of the simulation.
        gain, shift = JITTER * rng.standard_normal((2, len(batch), 1, inputs.shape[-1]), np.float32)
        cues = inputs[batch] * ((1 + gain) / UNIT) + shift
        loss, slopes = gradients(layers, cues, share[batch], offset[batch])
        rate = RATE * min((step + 1) / 100, 1 - step / len(batches))
        for array, slope, mean, square in zip(parameters, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope * slope - square)
            array -= rate * (mean / (np.sqrt(square) + 1e-6) + DECAY * array)
        losses.append(loss)
    return layers, np.mean(losses[-len(losses) // epochs :])


def save(layers, file):
    whole = [[np.rint(array * UNIT).astype(int).tolist() for array in layer] for layer in layers]
    text = json.dumps([{"weights": weights, "bias": bias} for weights, bias in whole], separators=(",", ":"))
    file.write_text(text.replace("],", "],\n") + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="where to write the weights")
    parser.add_argument("--lines", type=int, default=5000)
    parser.add_argument("--epochs", type=int, default=7)
    options = parser.parse_args()
    layers, loss = fit(*examples(options.lines), options.epochs)
    save(layers, options.file)
    print(f"Cross-entropy in the last epoch: {loss:.3f}")


if __name__ == "__main__":
    main()
