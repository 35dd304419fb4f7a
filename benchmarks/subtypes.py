"""How well planted subtypes are found in simulated studies, by the adjusted Rand index.

python benchmarks/subtypes.py [METHOD ...]      the GPLVM needs pyro-ppl

Each study has 800 patients in three subtypes, with dropout and gaps. The peers get the same table
of numbers: ranks as normal scores, categories one-hot, blanks at the mean. Their codes go to the
same Bayesian Gaussian mixture as ours, once told the number of subtypes and once not.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from shortcut import start_fit
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_predict
from torch import nn

from fedvambn.subtyping import DRAWS, MOST_SUBTYPES
from fedvambn.subtyping.mixture import memberships
from fedvambn_shared.model.codes import encode
from fedvambn_shared.simulation import simulate

SUBTYPES, SITES, SEEDS = 3, 3, range(10)
LATENTS = (4, 8, 20)  # each peer is tried with each
HIDDEN, STEPS, BATCH = 64, 600, 128


def numbers(cohort):
    """Patients by standardised features, and where they were seen."""
    parts = []
    for column, values in zip(cohort.study.columns, cohort.values.T, strict=True):
        values = pd.Series(values)
        if column.variable.type == "categorical":
            parts.append(pd.get_dummies(values, dtype=float).mask(values.isna(), axis=0))
        else:
            parts.append(ndtri(values.rank() / (values.count() + 1)))
    table = pd.concat(parts, axis=1, ignore_index=True)
    table = (table - table.mean()) / table.std()
    return table.fillna(0).to_numpy(np.float32), table.notna().to_numpy(np.float32)


def pca(latents, cohort):
    return PCA(latents, random_state=0).fit_transform(numbers(cohort)[0])[None]


def autoencoder(variational, latents, cohort):
    torch.manual_seed(0)
    x, seen = map(torch.tensor, numbers(cohort))
    encoder, decoder = (
        nn.Sequential(nn.Linear(a, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, b))
        for a, b in ((x.shape[1], 2 * latents), (latents, x.shape[1]))
    )
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 3e-3)
    for _ in range(STEPS):
        batch = torch.randint(len(x), (BATCH,))
        code, log_variance = encoder(x[batch]).chunk(2, 1)
        loss = 0
        if variational:
            loss = (code**2 + log_variance.exp() - log_variance).sum()
            code = code + (log_variance / 2).exp() * torch.randn_like(code)
        optimiser.zero_grad()
        (loss + ((decoder(code) - x[batch]) ** 2 * seen[batch]).sum()).backward()
        optimiser.step()
    return encoder(x)[None, :, :latents].detach().numpy()


def gplvm(latents, cohort):
    """Pyro's sparse GPLVM, started from PCA."""
    import pyro
    from pyro.contrib import gp

    pyro.set_rng_seed(0)
    pyro.clear_param_store()
    start = torch.tensor(pca(latents, cohort)[0])
    start /= start[:, 0].std()
    kernel = gp.kernels.RBF(latents, lengthscale=torch.full((latents,), 2.0))
    y = torch.tensor(numbers(cohort)[0]).T
    model = gp.models.SparseGPRegression(start.clone(), y, kernel, start[:32].clone(), jitter=1e-4)
    model.X = pyro.nn.PyroSample(pyro.distributions.Normal(torch.zeros_like(start), 1).to_event())
    model.autoguide("X", pyro.distributions.Delta)
    model.X_map.data.copy_(start)
    gp.util.train(model, torch.optim.Adam(model.parameters(), 0.03), num_steps=200)
    return (model.X_map / kernel.lengthscale).detach().numpy()[None]


def ours(epsilon, cohort):
    return encode(start_fit(cohort, SITES, epsilon, 0).run(), cohort, DRAWS).draws


PEERS = {
    "PCA": pca,
    "autoencoder": partial(autoencoder, False),
    "VAE": partial(autoencoder, True),
    "GPLVM": gplvm,
}
METHODS = {"no-privacy": partial(ours, None), "epsilon-3": partial(ours, 3)} | {
    f"{name}-{latents}": partial(peer, latents)
    for name, peer in PEERS.items()
    for latents in LATENTS
}


def line(name, *series):
    texts = (f"{np.mean(s):.2f} ({' '.join(f'{x:.2f}' for x in s)})" for s in series)
    print(f"{name:15}", *texts, sep="   ", flush=True)


def main():
    trials = [simulate(800, 8, 40, 3, SITES, seed, subtypes=SUBTYPES) for seed in SEEDS]
    print(f"{'':18}{'count chosen':59}count given")
    for method in (name for name in METHODS if name.startswith(tuple(sys.argv[1:] or [""]))):
        found = []
        for trial in trials:
            draws = METHODS[method](trial.cohort).astype(float)
            found.append(
                [
                    adjusted_rand_score(trial.truth.subtypes, memberships(draws, n, 0).argmax(1))
                    for n in (range(1, MOST_SUBTYPES + 1), [SUBTYPES])
                ]
            )
        line(method, *np.transpose(found))
    taught = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    known = [(numbers(trial.cohort)[0], trial.truth.subtypes) for trial in trials]
    line("supervised", [adjusted_rand_score(y, cross_val_predict(taught, x, y)) for x, y in known])


if __name__ == "__main__":
    main()
