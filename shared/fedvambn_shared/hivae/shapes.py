"""The inputs and outputs of each of a HI-VAE's layers."""

import numpy as np
from numpy.typing import NDArray

COMPONENTS = 2
HIDDEN = 4


def parameter_count(questions: int, latents: int) -> int:
    return sum((a + 1) * b for a, b in layer_shapes(questions, latents).values())


def split_layers(
    questions: int, latents: int, weights: NDArray[np.float32]
) -> dict[str, tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Each layer's matrix and bias, as views of the flat `weights`."""
    layers, end = {}, 0
    for name, (inputs, outputs) in layer_shapes(questions, latents).items():
        own = weights[end : (end := end + (inputs + 1) * outputs)]
        layers[name] = own[:-outputs].reshape(outputs, inputs), own[-outputs:]
    return layers


def layer_shapes(questions: int, latents: int) -> dict[str, tuple[int, int]]:
    code = latents + COMPONENTS - 1
    return {
        "project": (questions, latents),
        "notice": (2 * questions, HIDDEN),
        "posterior": (HIDDEN + latents, COMPONENTS * (1 + 2 * latents)),
        "prior": (COMPONENTS - 1, 1 + latents),
        "bend": (code, HIDDEN),
        "centre": (code + HIDDEN, questions),
        "spread": (code, questions),
    }
