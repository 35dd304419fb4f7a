"""The HI-VAE of one module (Nazabal et al. 2018), shared by all of the module's visits.

It works on the normal scores of the module's questions (see `likelihoods`). A patient's code is a
mixture component s, a latent z, and the decoder's noise u, one for each question.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedvambn_shared.hivae.shapes import COMPONENTS, layer_shapes

LEAST_SPREAD = 0.05  # keeps the likelihood's gradient bounded

Apply = Callable[[nn.Linear, Tensor], Tensor]


def _plainly(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return layer(inputs)  # type: ignore[no-any-return]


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
        self.components = torch.eye(COMPONENTS)[:, 1:] - 1 / COMPONENTS
        self.set_weights(weights)

    def weights(self) -> NDArray[np.float32]:
        return nn.utils.parameters_to_vector(self.parameters()).detach().numpy()

    def set_weights(self, weights: NDArray[np.floating]) -> None:
        vector = torch.tensor(weights, dtype=torch.float32)
        nn.utils.vector_to_parameters(vector, self.parameters())

    @property
    def code_size(self) -> int:
        return 1 + self.latents + self.questions

    def forward(self, answers: Tensor, noise: Tensor, apply: Apply = _plainly) -> Tensor:
        """Each patient's negative evidence lower bound, summed over visits.

        `answers` is patients by visits by (score, seen, low, high) by questions, and zero where
        nothing was seen: that is the input dropout. `noise` is patients by visits by latents.
        """
        score, seen, low, high = answers.unbind(-2)
        log_q, mean, log_spread = self._encode(score, seen, apply)
        s = self.components.expand(*mean.shape[:-1], -1)
        log_p, prior_mean = self._prior(s, apply)
        z = mean + log_spread.exp() * noise.unsqueeze(-2)
        centre, spread = self._decode(s, z, apply)
        mass = torch.erf((high.unsqueeze(-2) - centre) / (spread * math.sqrt(2))) - torch.erf(
            (low.unsqueeze(-2) - centre) / (spread * math.sqrt(2))
        )
        floor = (1e-4 * (high - low) + 1e-7).unsqueeze(-2)  # one odd answer cannot dominate
        fit = ((mass / 2 + floor).log() * seen.unsqueeze(-2)).sum(-1)
        stray = ((mean - prior_mean) ** 2 + (2 * log_spread).exp() - 1 - 2 * log_spread).sum(-1) / 2
        loss = (log_q.exp() * (log_q - log_p + stray - fit)).sum(-1)
        return (loss * seen.amax(-1)).sum(-1)

    def patient_gradients(self, answers: Tensor, noise: Tensor) -> Tensor:
        """Patients by parameters, in the order of `weights`."""
        tape: dict[nn.Linear, tuple[Tensor, Tensor]] = {}

        def record(layer: nn.Linear, inputs: Tensor) -> Tensor:
            tape[layer] = inputs.detach(), layer(inputs)
            return tape[layer][1]

        loss = self.forward(answers, noise, record).sum()
        inputs, outputs = zip(*(tape[layer] for layer in self.layers.values()), strict=True)
        parts = []
        for seen, slope in zip(inputs, torch.autograd.grad(loss, outputs), strict=True):
            seen, slope = seen.flatten(1, -2), slope.flatten(1, -2)
            parts += [torch.bmm(slope.transpose(1, 2), seen).flatten(1), slope.sum(1)]
        return torch.cat(parts, 1)

    @torch.no_grad()
    def generate(self, codes: NDArray[np.float32]) -> NDArray[np.float32]:
        """The questions' scores, from codes that are standard normal under the prior.

        A code is the normal score that picks s, then z less its prior mean, then u.
        """
        pick, offset, u = torch.split(torch.from_numpy(codes), [1, self.latents, self.questions], 1)
        s, prior_mean = self._pick(pick[:, 0])
        centre, spread = self._decode(s, prior_mean + offset, _plainly)
        return np.asarray(centre + spread * u)

    @torch.no_grad()
    def reconstruct(
        self, score: NDArray[np.float32], seen: NDArray[np.float32], rng: np.random.Generator
    ) -> NDArray[np.float32]:
        """The questions' scores, drawn from the decoder at a code drawn from the encoder."""
        log_q, mean, log_spread = self._encode(torch.tensor(score), torch.tensor(seen), _plainly)
        s = torch.tensor((log_q.numpy() + rng.gumbel(size=log_q.shape)).argmax(-1))
        z = mean + log_spread.exp() * torch.tensor(rng.standard_normal(mean.shape, np.float32))
        centre, spread = self._decode(self.components[s], z[torch.arange(len(s)), s], _plainly)
        return np.asarray(
            centre + spread * torch.tensor(rng.standard_normal(score.shape, np.float32))
        )

    @torch.no_grad()
    def prior_means(self, picks: NDArray[np.floating]) -> NDArray[np.float32]:
        """The mean of z in the component that each of these normal scores picks."""
        return np.asarray(self._pick(torch.tensor(picks, dtype=torch.float32))[1])

    def _pick(self, picks: Tensor) -> tuple[Tensor, Tensor]:
        log_p, prior_mean = self._prior(self.components, _plainly)
        s = torch.bucketize(picks.contiguous(), torch.special.ndtri(log_p.exp().cumsum(0)[:-1]))
        return self.components[s], prior_mean[s]

    def _encode(self, score: Tensor, seen: Tensor, apply: Apply) -> tuple[Tensor, Tensor, Tensor]:
        """For each component: log q(s | x), and the mean and log spread of q(z | x, s)."""
        guess = apply(self.layers["project"], score)
        hidden = apply(self.layers["notice"], torch.cat([score, seen], -1)).tanh()
        out = apply(self.layers["posterior"], torch.cat([hidden, guess], -1))
        logit, shift, log_spread = torch.split(
            torch.unflatten(out, -1, (COMPONENTS, -1)), [1, self.latents, self.latents], -1
        )
        return logit[..., 0].log_softmax(-1), guess.unsqueeze(-2) + shift, log_spread.clamp(-4, 2)

    def _prior(self, s: Tensor, apply: Apply) -> tuple[Tensor, Tensor]:
        out = apply(self.layers["prior"], s)
        return out[..., 0].log_softmax(-1), out[..., 1:]

    def _decode(self, s: Tensor, z: Tensor, apply: Apply) -> tuple[Tensor, Tensor]:
        code = torch.cat([z, s], -1)
        hidden = apply(self.layers["bend"], code).tanh()
        centre = apply(self.layers["centre"], torch.cat([code, hidden], -1))
        return centre, nn.functional.softplus(apply(self.layers["spread"], code)) + LEAST_SPREAD


@lru_cache(maxsize=64)
def shared_hivae(questions: int, latents: int, weights: bytes) -> HiVae:
    """For callers that do not change it. Building one takes as long as a batch of patients."""
    return HiVae(questions, latents, np.frombuffer(weights, np.float32))
