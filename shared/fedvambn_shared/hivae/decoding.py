"""The HI-VAE's prior and decoder, which are all that virtual patients need.

They are written for either kind of array. Training runs them in torch, and all else in NumPy, since
torch takes longer to import than most commands take to run.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, softmax

from fedvambn_shared.hivae.shapes import COMPONENTS, split_layers

Numbers = NDArray[np.float32]
_Array = TypeVar("_Array")

LEAST_SPREAD = 0.05  # keeps the likelihood's gradient bounded
# How the layers see s: inputs by components.
COMPONENT_INPUTS = (np.eye(COMPONENTS)[1:] - 1 / COMPONENTS).astype(np.float32)


def decode(
    s: Any, z: Any, layer: Callable[[str, Any], _Array], arrays: Any, softplus: Callable[[Any], Any]
) -> tuple[_Array, _Array]:
    """Each question's centre and spread. `arrays` is the module `numpy` or `torch`."""
    code = arrays.concatenate([z, s])
    hidden = arrays.tanh(layer("bend", code))
    centre = layer("centre", arrays.concatenate([code, hidden]))
    return centre, softplus(layer("spread", code)) + LEAST_SPREAD


class Decoding:
    def __init__(self, questions: int, latents: int, weights: Numbers) -> None:
        self.latents, self.layers = latents, split_layers(questions, latents, weights)
        prior = self._layer("prior", COMPONENT_INPUTS)
        self._bounds, self._means = ndtri(softmax(prior[0]).cumsum()[:-1]), prior[1:]

    def generate(self, codes: Numbers) -> Numbers:
        """The questions' scores, from codes that are standard normal under the prior.

        A code is the normal score that picks s, then z less its prior mean, then u.
        """
        picks, offset, u = codes[0], codes[1 : 1 + self.latents], codes[1 + self.latents :]
        s = COMPONENT_INPUTS.take(np.digitize(picks, self._bounds), axis=1)
        centre, spread = decode(s, self.prior_means(picks) + offset, self._layer, np, _softplus)
        return np.asarray(centre + spread * u)

    def prior_means(self, picks: NDArray[np.floating]) -> Numbers:
        """The mean of z in the component that each of these normal scores picks."""
        return np.asarray(self._means.take(np.digitize(picks, self._bounds), axis=1))

    def _layer(self, name: str, inputs: Numbers) -> Numbers:
        weight, bias = self.layers[name]
        return np.asarray(np.dot(weight, inputs) + bias[:, None])


def _softplus(values: Numbers) -> Numbers:
    return np.asarray(np.maximum(values, 0) + np.log(1 + np.exp(-np.abs(values))))
