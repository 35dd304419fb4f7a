"""The HI-VAE of one module (Nazabal et al. 2018), shared by all of the module's visits.

It works on the normal scores of the module's questions (see `likelihoods`). A patient's code is a
mixture component s, a latent z, and the decoder's noise u, one for each question.

Tensors have features first and patients last. A module has only a handful of features, so it is
along the patients that the processor can work on many numbers at once.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import softplus

from fedvambn_shared.hivae.decoding import COMPONENT_INPUTS, decode
from fedvambn_shared.hivae.shapes import COMPONENTS, layer_shapes

Apply = Callable[[nn.Linear, Tensor], Tensor]


def _plainly(layer: nn.Linear, inputs: Tensor) -> Tensor:
    outputs = torch.addmm(layer.bias[:, None], layer.weight, inputs.flatten(1))
    return outputs.view(-1, *inputs.shape[1:])


class HiVae(nn.Module):
    """Every parameter is in a linear layer that is applied once, which makes a patient's own
    gradient a sum of outer products."""

    def __init__(self, questions: int, latents: int, weights: NDArray[np.float32]) -> None:
        super().__init__()
        self.questions, self.latents = questions, latents
        self.layers = {
            name: nn.Linear(*shape) for name, shape in layer_shapes(questions, latents).items()
        }
        for name, layer in self.layers.items():
            self.add_module(name, layer)
        self.components = torch.from_numpy(COMPONENT_INPUTS)
        self.set_weights(weights)

    def weights(self) -> NDArray[np.float32]:
        return nn.utils.parameters_to_vector(self.parameters()).detach().numpy()

    def set_weights(self, weights: NDArray[np.floating]) -> None:
        vector = torch.tensor(weights, dtype=torch.float32)
        nn.utils.vector_to_parameters(vector, self.parameters())

    def forward(self, answers: Tensor, noise: Tensor, apply: Apply = _plainly) -> Tensor:
        """Each patient's negative evidence lower bound, summed over visits.

        `answers` is (score, seen, low, high) by questions by visits by patients, and zero where
        nothing was seen: that is the input dropout. `noise` is latents by visits by patients.
        """
        log_q, mean, log_spread = self._encode(answers[0], answers[1], apply)
        _, seen, low, high = answers.unsqueeze(2)  # the same for each component
        s = self.components[..., None, None].expand(-1, -1, *noise.shape[1:])
        log_p, prior_mean = self._prior(s[:, :, :1], apply)
        width = log_spread.exp()
        centre, spread = self._decode(s, torch.addcmul(mean, width, noise[:, None]), apply)
        sharpness = (spread * math.sqrt(2)).reciprocal()
        mass = torch.erf((high - centre) * sharpness) - torch.erf((low - centre) * sharpness)
        floor = 1e-4 * (high - low) + 1e-7  # one odd answer cannot dominate
        fit = (torch.add(floor, mass, alpha=0.5).log() * seen).sum(0)
        stray = (((mean - prior_mean) ** 2 + width**2 - 1) / 2 - log_spread).sum(0)
        loss: Tensor = (log_q.exp() * (log_q - log_p + stray - fit)).sum(0)
        return (loss * answers[1].amax(0)).sum(0)

    def patient_gradients(self, answers: Tensor, noise: Tensor) -> Tensor:
        """Parameters, in the order of `weights`, by patients."""
        tape: dict[nn.Linear, tuple[Tensor, Tensor]] = {}

        def record(layer: nn.Linear, inputs: Tensor) -> Tensor:
            tape[layer] = inputs.detach(), _plainly(layer, inputs)
            return tape[layer][1]

        loss = self.forward(answers, noise, record).sum()
        inputs, outputs = zip(*(tape[layer] for layer in self.layers.values()), strict=True)
        parts = []
        for seen, slope in zip(inputs, torch.autograd.grad(loss, outputs), strict=True):
            seen, slope = seen.flatten(1, -2), slope.flatten(1, -2)
            parts += [(slope[:, None] * seen).sum(2).flatten(0, 1), slope.sum(1)]
        return torch.cat(parts)

    @torch.no_grad()
    def reconstruct(
        self, score: NDArray[np.float32], seen: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """The questions' scores, drawn from the decoder at a code drawn from the encoder."""
        log_q, mean, log_spread = self._encode(torch.tensor(score), torch.tensor(seen), _plainly)
        s = torch.tensor((log_q.numpy() + rng.gumbel(size=log_q.shape)).argmax(0))
        z = mean + log_spread.exp() * torch.tensor(rng.standard_normal(mean.shape, np.float32))
        chosen = z[:, s, torch.arange(len(s))]
        centre, spread = self._decode(self.components[:, s], chosen, _plainly)
        u = torch.tensor(rng.standard_normal(score.shape, np.float32))
        return np.asarray(centre + spread * u)

    def _encode(self, score: Tensor, seen: Tensor, apply: Apply) -> tuple[Tensor, Tensor, Tensor]:
        """For each component: log q(s | x), and the mean and log spread of q(z | x, s)."""
        guess = apply(self.layers["project"], score)
        hidden = apply(self.layers["notice"], torch.cat([score, seen])).tanh()
        out = apply(self.layers["posterior"], torch.cat([hidden, guess]))
        logit, shift, log_spread = torch.split(
            torch.unflatten(out, 0, (COMPONENTS, -1)).swapaxes(0, 1),
            [1, self.latents, self.latents],
        )
        return logit.squeeze(0).log_softmax(0), guess[:, None] + shift, log_spread.clamp(-4, 2)

    def _prior(self, s: Tensor, apply: Apply) -> tuple[Tensor, Tensor]:
        logit, mean = torch.split(apply(self.layers["prior"], s), [1, self.latents])
        return logit.squeeze(0).log_softmax(0), mean

    def _decode(self, s: Tensor, z: Tensor, apply: Apply) -> tuple[Tensor, Tensor]:
        return decode(s, z, lambda name, x: apply(self.layers[name], x), torch, softplus)


@lru_cache(maxsize=64)
def shared_hivae(questions: int, latents: int, weights: bytes) -> HiVae:
    """For callers that do not change it. Building one takes as long as a batch of patients."""
    return HiVae(questions, latents, np.frombuffer(weights, np.float32))
