"""Where the error comes from, and which parts of the model pay.

python benchmarks/ablation.py parts STUDIES     the model with a part left out
python benchmarks/ablation.py noise STUDIES     noise in one stage at a time
python benchmarks/ablation.py epsilon STUDIES   errors and HI-VAE loss against epsilon, as a plot

STUDIES is as for fidelity.py. Each study runs at its least epsilon in peers.jsonl, or else at 1.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.linalg import block_diag
from shortcut import MEASURES, errors_of, geometric_mean, read_study, start_fit

from fedvambn_server.budget import shares_for
from fedvambn_server.estimation.links import Links
from fedvambn_server.learning import Fit


def no_gradients(*facts):
    """Their share goes to the products."""
    return replace(shares_for(*facts), hivae=0.0, gradient_rounds=0)


class DraftAlone(Fit):
    """The latent-Gaussian draft with every edge, from the whole budget: no HI-VAE, no search."""

    def hivae_rounds(self):
        pass

    def network_round(self):
        self._multiply("moments", self._network_share, self.draft.virtual.cells)
        self.draft.refit()


class OneLatent(Fit):
    """The paper's nodes: a module meets the others through one latent, and no residual scores."""

    def finish(self):
        super().finish()
        draft, covariance = self.draft, self.draft.links.covariance
        order, parts = [], []
        for name, asked in draft.questions.of_node.items():
            field, own = draft.questions.field_of(name), covariance[np.ix_(asked, asked)]
            encoded = field.kind == "value" and not field.discrete and len(asked) > 1
            parts.append(one_factor(own) if encoded else np.eye(len(asked)))
            order += asked
        loadings = block_diag(*parts)[np.argsort(order)]
        back = np.linalg.pinv(loadings)
        latent = back @ covariance @ back.T
        np.fill_diagonal(latent, 1)
        sizes, directions = np.linalg.eigh(latent)
        root = directions * np.sqrt(sizes.clip(0.01))
        root = loadings @ (root / np.linalg.norm(root, axis=1, keepdims=True))
        thinned = root @ root.T
        np.fill_diagonal(thinned, 1 + 1e-6)
        draft.links = Links.regressed(draft.links.graph, thinned)
        draft.resample(draft.virtual.cells.shape[1])


def one_factor(covariance):
    shared = np.full(len(covariance), 0.5)
    for _ in range(30):
        sizes, directions = np.linalg.eigh(covariance - np.diag(1 - shared))
        loadings = (directions[:, -1] * np.sqrt(sizes[-1])).clip(-0.97, 0.97)
        shared = loadings**2
    return loadings[:, None]


class Watched(Fit):
    """Keeps the HI-VAEs' loss on the real patients, which no real coordinator can see."""

    def hivae_rounds(self):
        super().hivae_rounds()
        cells, self.loss = self.layout.encode(self.sites.cohort), 0.0
        for trainee in self.trainees.values():
            answers = torch.from_numpy(trainee.gradient.read(cells))
            noise = torch.randn(trainee.gradient.latents, *answers.shape[2:])
            self.loss += trainee.hivae()(answers, noise).mean().item()


PARTS = {
    "draft alone": {"kind": DraftAlone, "rule": no_gradients},
    "one latent": {"kind": OneLatent},
    "no private steps": {"rule": no_gradients},
    "ours": {},
}
NOISE = {
    "none": {"noisy": ()},
    **{stage: {"noisy": (stage,)} for stage in ("census", "marginals", "hivae")},
    "moments and network": {"noisy": ("moments", "network")},
    "all": {},
}
EPSILONS = {
    f"{e:g}" if e else "none": {"epsilon": e, "kind": Watched} for e in (0.5, 1, 3, 8, 100, 0)
}


def run(folder, variants, runs, **common):
    peers, least = folder / "peers.jsonl", {}
    if peers.exists():
        least = pd.read_json(peers, lines=True).groupby("study")["epsilon"].min()
    rows = []
    for study in sorted(path.parent for path in folder.glob("*/study.toml")):
        cohort, sites = read_study(study)
        for name, options in variants.items():
            for seed in range(runs):
                settings = {"epsilon": least.get(study.name, 1)} | common | options
                fit = start_fit(cohort, sites, seed=seed, **settings)
                found = errors_of(fit.run(), cohort, seed) | {"loss": getattr(fit, "loss", np.nan)}
                rows.append({"study": study.name, "variant": name} | found)
    table = pd.DataFrame(rows).groupby(["study", "variant"], sort=False).mean()
    print(table[[*MEASURES, "loss"]].dropna(axis=1, how="all").round(4).to_string())
    print(table[MEASURES].groupby("variant", sort=False).agg(geometric_mean).round(4), flush=True)
    return table


def plot(table, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 5, figsize=(14, 3), layout="constrained")
    for panel, measure in zip(panels, [*MEASURES, "loss"], strict=True):
        for study, rows in table[measure].groupby("study"):
            panel.plot(
                list(EPSILONS),
                rows / (rows.iloc[-1] if measure == "loss" else 1),
                "o-",
                label=study,
            )
        title = "HI-VAE loss (no privacy = 1)" if measure == "loss" else f"{measure} error"
        panel.set(title=title, xlabel="epsilon")
        panel.set_ylim(bottom=None if measure == "loss" else 0)
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["parts", "noise", "epsilon"])
    parser.add_argument("studies", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-privacy", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("epsilon.png"))
    options = parser.parse_args()
    variants = {"parts": PARTS, "noise": NOISE, "epsilon": EPSILONS}[options.what]
    common = {"epsilon": 0} if options.no_privacy else {}
    found = run(options.studies, variants, options.runs, **common)
    if options.what == "epsilon":
        plot(found, options.out)
