import numpy as np
import pytest
import torch
from opacus import GradSampleModule
from scipy.special import logsumexp, ndtr

from fedvambn_shared.hivae.decoding import Decoding
from fedvambn_shared.hivae.module import HiVae
from fedvambn_shared.hivae.shapes import parameter_count

QUESTIONS, LATENTS, VISITS, PATIENTS = 4, 2, 3, 7


@pytest.fixture
def hivae():
    weights = np.random.default_rng(0).normal(0, 0.4, parameter_count(QUESTIONS, LATENTS))
    return HiVae(QUESTIONS, LATENTS, weights.astype(np.float32))


@pytest.fixture
def batch():
    rng = np.random.default_rng(1)
    score = rng.normal(size=(QUESTIONS, VISITS, PATIENTS))
    seen = rng.random(score.shape) < 0.75
    seen[:, 1, 0] = False  # a missed visit
    answers = np.stack([score, np.ones_like(score), score - 0.2, score + 0.3]) * seen
    noise = rng.normal(size=(LATENTS, VISITS, PATIENTS))
    return torch.tensor(answers).float(), torch.tensor(noise).float()


def test_patient_gradients_equal_a_plain_loop(hivae, batch):
    answers, noise = batch
    loop = []
    for patient in range(PATIENTS):
        loss = hivae(answers[..., [patient]], noise[..., [patient]]).sum()
        loop.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, hivae.parameters())]))
    assert torch.stack(loop).norm(dim=1).min() > 0.1
    ours = hivae.patient_gradients(answers, noise).T
    torch.testing.assert_close(ours, torch.stack(loop), rtol=1e-3, atol=1e-4)  # float32


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_patient_gradients_equal_those_of_opacus(hivae, batch):
    def patients_first(layer, inputs):
        return layer(inputs.swapaxes(0, -1)).swapaxes(0, -1)

    ours = hivae.patient_gradients(*batch).T
    GradSampleModule(hivae, loss_reduction="sum")(*batch, patients_first).sum().backward()
    theirs = torch.cat([p.grad_sample.flatten(1) for p in hivae.parameters()], 1)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_missed_visit_costs_nothing(hivae, batch):
    answers, noise = batch
    torch.testing.assert_close(
        hivae(answers, noise)[0], hivae(answers[:, :, [0, 2]], noise[:, [0, 2]])[0]
    )


def test_the_loss_bounds_the_probability_with_which_the_decoder_gives_an_answer():
    """With small weights the bound is close, yet over six standard errors from either limit."""
    rng = np.random.default_rng(2)
    weights = rng.normal(0, 0.1, parameter_count(QUESTIONS, LATENTS))
    hivae = HiVae(QUESTIONS, LATENTS, weights.astype(np.float32))
    codes = rng.standard_normal((1 + LATENTS + QUESTIONS, 400_000), np.float32)
    scores = Decoding(QUESTIONS, LATENTS, hivae.weights()).generate(codes).T
    low, high = np.quantile(scores, [0.2, 0.8], axis=0)
    drawn = np.log(((scores > low) & (scores < high)).all(1).mean())
    answer = np.array([np.zeros(QUESTIONS), np.ones(QUESTIONS), low, high])
    answers = torch.tensor(answer).float()[..., None, None].expand(-1, -1, 1, 20_000)
    noise = torch.tensor(rng.normal(size=(LATENTS, 1, 20_000))).float()
    bound = -hivae(answers, noise).mean().item()
    assert drawn - 0.5 < bound < drawn


def test_numpy_and_torch_read_the_weights_alike(hivae):
    layers = Decoding(QUESTIONS, LATENTS, hivae.weights()).layers
    for name, layer in hivae.layers.items():
        assert all(map(np.array_equal, layers[name], (p.detach() for p in layer.parameters())))


def test_a_linear_decoder_has_the_closed_form_loss():
    hivae = HiVae(1, 1, np.zeros(parameter_count(1, 1), np.float32))
    # With no weights the posterior is the prior, and the score is normal with this spread.
    spread = np.log(2) + 0.05
    answers = torch.tensor([0.3, 1.0, -0.1, 0.7]).view(4, 1, 1, 1)
    expected = -logsumexp([np.log(ndtr(0.7 / spread) - ndtr(-0.1 / spread)), np.log(0.8e-4)])
    assert hivae(answers, torch.zeros(1, 1, 1)).item() == pytest.approx(expected, abs=1e-5)
