"""The RNFL's network gives the same costs on every machine."""

import numpy as np
import pytest
from scipy.special import softmax

from cohort_engine.segment.network import LARGEST, UNIT, chances, load, scores

NETWORK = "rnfl_network.json"


def test_no_sum_can_outgrow_float32():
    for weights, bias in load(NETWORK):
        assert (weights % 1 == 0).all() and (bias % 1 == 0).all()
        assert np.abs(weights).sum(axis=1).max() * LARGEST < 2**24


def test_scores_equal_those_in_integers_even_for_wild_cues():
    *hidden, (last, _) = network = load(NETWORK)
    cues = np.random.default_rng(0).normal(0, 5, (hidden[0][0].shape[1], 2, 70, 41)).astype(np.float32)
    active = np.rint(cues * UNIT).clip(-LARGEST, LARGEST).astype(int).transpose(1, 2, 3, 0)
    for weights, bias in hidden:
        active = (np.rint(active @ weights.T.astype(int) / UNIT) + bias).clip(0, LARGEST).astype(int)
    assert (scores(network, list(cues)) == active @ last[0].astype(int) / UNIT**2).all()


def test_chances_are_close_to_a_softmax():
    logarithms = np.random.default_rng(0).normal(0, 20, (1, 50, 40)).astype(np.float32)
    assert chances(logarithms) == pytest.approx(softmax(logarithms, axis=-1), abs=0.02)
