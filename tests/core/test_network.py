import numpy as np
import pytest

from saferl.bounds.rounding import ACTIVATION32
from saferl.core.errors import SafeRLError
from saferl.core.network import Activation, Layer, Network
from tests.builders import random_layers

EXACT = {
    Activation.IDENTITY: lambda x: x,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.TANH: np.tanh,
    Activation.SIGMOID: lambda x: 0.5 + 0.5 * np.tanh(x / 2),
}


@pytest.mark.parametrize("activation", Activation)
def test_outputs_are_right_and_do_not_depend_on_the_batch(activation):
    rng = np.random.default_rng(0)
    network = Network(random_layers(rng, [5, 33, 18, 3], activation))
    inputs = rng.normal(size=(300, 5)).astype(np.float32)
    expected = inputs.astype(float)
    for layer in network.layers:
        expected = EXACT[layer.activation](expected @ layer.weight.T + layer.bias)
    whole = network.outputs(inputs)
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    for size in (1, 7, 129):
        np.testing.assert_array_equal(network.outputs(inputs[11 : 11 + size]), whole[11 : 11 + size])


@pytest.mark.parametrize("activation", [Activation.TANH, Activation.SIGMOID])
def test_activations_stay_within_half_the_error_that_proofs_allow(activation):
    import torch

    inputs = np.concatenate([np.linspace(-25, 25, 1_000_001), [-1e30, 1e30]]).astype(np.float32)
    ours = Network((Layer([[1.0]], [0.0], activation),)).outputs(inputs[:, None])[:, 0]
    theirs = getattr(torch, activation.name.lower())(torch.from_numpy(inputs)).numpy()
    assert np.abs(np.array([ours, theirs]) - EXACT[activation](inputs.astype(float))).max() < ACTIVATION32 / 2


def test_diverged_weights_are_refused():
    with pytest.raises(SafeRLError, match="NaN"):
        Layer([[np.nan]], [0.0])


def test_the_first_of_the_highest_scores_is_taken():
    scores = np.random.default_rng(0).choice([-np.inf, -1, 0, 1, np.inf, np.nan], (500, 4)).astype(np.float32)
    network = Network((Layer(np.eye(4), np.zeros(4)),))
    np.testing.assert_array_equal(network.actions(scores), scores.argmax(axis=1))
