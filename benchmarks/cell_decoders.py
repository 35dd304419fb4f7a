"""Whether a hidden layer in the decoder of gene counts would pay.

    python benchmarks/cell_decoders.py FOLDER

A fit to four fifths of the cells goes on for some rounds: as it is, and with a layer of tanh units
beside the loadings, whose inputs are fixed random directions. At epsilon 8 these rounds get a
second budget of 8 and their curvature for nothing, which favours the layer. A held-out cell's code
comes from half of its genes, and the log likelihood, in nats a count, from the other half.
"""

import sys

import numpy as np
import pandas as pd
from cells import clusters, quick_fit, read_mixology, rows_of
from planted_cells import Design, planted
from scipy import stats
from scipy.special import expit
from shortcut import DELTA
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from fedvambn_shared.generation.expression import SIZE_PRECISION
from fedvambn_shared.privacy.accounting import noise_level, rho_for

UNITS, ROUNDS = 24, 6
MOVE = 0.1  # how far a weight is expected to be from its best value


class Decoder:
    def __init__(self, model, units):
        rng, (latents, genes) = np.random.default_rng(0), model.loadings.shape
        # Units look mostly along the directions that move the genes most.
        self.inputs = rng.normal(size=(latents, units)) * model.sizes[:, None]
        self.inputs *= 1.5 / np.linalg.norm(model.sizes)
        self.model, self.biases = model, rng.normal(size=units)
        self.weights = np.vstack([model.loadings, np.zeros((units, genes))])

    def features(self, codes):
        return np.c_[codes, np.tanh(codes @ self.inputs + self.biases)]

    def encode(self, rows, used):
        """Codes from the genes `used`, and all counts with their means."""
        model, latents = self.model, len(self.inputs)
        counts, levels = rows[:, len(model.study.columns) :], model.levels[model.batches(rows)]
        offset = levels + np.log((counts @ used + 1) / (np.exp(levels) @ used))[:, None]
        code, prior = np.zeros((len(rows), 1 + latents)), np.r_[SIZE_PRECISION, np.ones(latents)]
        for step in range(13):
            features = self.features(code[:, 1:])
            means = np.exp((offset + code[:, :1] + features @ self.weights).clip(-25, 25))
            if step == 12:
                return features, counts, means
            slope, weight, _ = model.slopes(counts, means)
            bends = self.inputs * (1 - features[:, None, latents:] ** 2)
            slopes = self.weights[:latents] + bends @ self.weights[latents:]
            slopes = np.concatenate([np.ones_like(slopes[:, :1]), slopes], 1) * used
            curvature = slopes * weight[:, None] @ slopes.mT + np.diag(prior)
            move = np.linalg.solve(curvature, slopes @ slope[..., None] - (code * prior)[..., None])
            code += 0.8 * move[..., 0] / np.maximum(np.abs(move).max(1), 1)

    def train(self, rows, epsilon):
        rng = np.random.default_rng(1)
        noise = noise_level(rho_for(epsilon, DELTA), 2, 1) * np.sqrt(ROUNDS) if epsilon else 0
        for _ in range(ROUNDS):
            features, counts, means = self.encode(rows, np.ones(self.weights.shape[1]))
            slope, weight, _ = self.model.slopes(counts, means)
            scale = np.sqrt(weight.mean(0) + 0.05)
            lengths = np.linalg.norm(features, axis=1) * np.linalg.norm(slope / scale, axis=1)
            clip = np.median(lengths) if epsilon else lengths.max()
            kept = np.minimum(clip / lengths, 1)[:, None]
            blur = noise * clip * scale
            gradient = (features * kept).T @ slope + blur * rng.normal(size=self.weights.shape)
            products = (features[:, None] * features[..., None]).reshape(len(rows), -1)
            curvature = ((weight * kept).T @ products).reshape(-1, *2 * [features.shape[1]])
            # The posterior mean of the step, given the noise and the sampling error.
            doubt = curvature + (blur**2 + 1e-3)[:, None, None] * np.eye(features.shape[1])
            told = np.linalg.solve(MOVE**2 * curvature @ curvature + doubt, gradient.T[..., None])
            self.weights += 0.8 * MOVE**2 * (curvature @ told)[..., 0].T
        return self

    def likelihood(self, rows):
        used = np.arange(self.weights.shape[1]) % 2
        _, counts, means = self.encode(rows, used)
        size, zero = np.exp(self.model.tightness), expit(self.model.dropout)
        mass = (1 - zero) * stats.nbinom.pmf(counts, size, size / (size + means))
        return np.log(mass + zero * (counts == 0) + 1e-30)[:, used == 0].mean()

    def index(self, rows, table):
        features = self.encode(rows, np.ones(self.weights.shape[1]))[0]
        codes = PCA(10, random_state=0).fit_transform(features @ self.weights)
        return adjusted_rand_score(table["kind"], clusters(codes, table))


tables = {"mixology": read_mixology(sys.argv[1])}
tables |= {f"{n} types": planted(Design(types=n, cells=1500, genes=300), n) for n in (3, 8)}
found = {}
for name, table in tables.items():
    held = np.arange(len(table)) % 5 == 0
    for epsilon in (0, 8):
        model, wider = (quick_fit(table[~held], epsilon, 0, latents) for latents in (10, 20))
        rows = rows_of(table, model.study)
        decoders = {
            "as fitted": Decoder(model, 0),
            "more rounds": Decoder(model, 0).train(rows[~held], epsilon),
            "hidden layer": Decoder(model, UNITS).train(rows[~held], epsilon),
            "20 latents": Decoder(wider, 0),
        }
        found["likelihood", name, epsilon] = {
            k: d.likelihood(rows[held]) for k, d in decoders.items()
        }
        found["index", name, epsilon] = {k: d.index(rows, table) for k, d in decoders.items()}
print(pd.DataFrame(found).T.sort_index().round(3).to_string())
