"""Gene counts of single cells, after scVI (Lopez et al. 2018) with a linear decoder.

A count is zero-inflated negative binomial. Its log mean is the cell's size, plus the gene's level
in the cell's batch, plus the gene's loadings times the cell's code, which is standard normal. Size
and batch have terms of their own, so the code has no need to hold them. In place of an encoder,
whose weights would cost privacy too, each cell's code is its posterior mode.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, expit, softmax

from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study import Study

Numbers = NDArray[np.floating]

NEWTON_STEPS = 6
SIZE_PRECISION = 0.1  # the library size is only a first guess at a cell's size
_CHUNK_VALUES = 2**20


def expression_shapes(study: Study) -> dict[str, tuple[int, ...]]:
    if (cells := study.cells) is None:
        raise ValueError("the study has no cells")
    genes, batches = (
        len(cells.genes),
        len(study.variables[cells.batch].levels) if cells.batch else 1,
    )
    return {
        "levels": (batches, genes),
        "loadings": (cells.latents, genes),
        "tightness": (genes,),
        "dropout": (genes,),
    }


@dataclass(frozen=True, eq=False)
class Expression:
    """Its methods take rows: the study's columns, then the counts."""

    study: Study
    levels: Numbers  # batches by genes: the log of a gene's share of the library
    loadings: Numbers  # latents by genes
    tightness: Numbers  # the log of each gene's inverse dispersion
    dropout: Numbers  # the log odds of a zero that has nothing to do with the mean

    def __post_init__(self) -> None:
        if any(
            getattr(self, n).shape != shape for n, shape in expression_shapes(self.study).items()
        ):
            raise ValueError("an array of its genes has the wrong shape")

    def arrays(self) -> dict[str, Numbers]:
        return {name: getattr(self, name) for name in expression_shapes(self.study)}

    def batches(self, rows: Numbers) -> NDArray[np.intp]:
        name = self.study.cells and self.study.cells.batch
        level = rows[:, self.study.position(name)] if name else np.zeros(len(rows))
        return np.asarray(np.nan_to_num(level).clip(0, len(self.levels) - 1), np.intp)

    def encode(self, rows: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Cells by latents, then the counts and their fitted means, cells by genes."""
        counts = np.nan_to_num(rows[:, len(self.study.columns) :]).astype(np.float32)
        library = np.log(counts.sum(1, keepdims=True) + 1)
        offset = library + self.levels.astype(np.float32)[self.batches(rows)]
        design = np.vstack([np.ones(counts.shape[1]), self.loadings], dtype=np.float32)
        squares = (design[:, None] * design).reshape(-1, counts.shape[1]).T
        prior = np.diag(np.r_[SIZE_PRECISION, np.ones(len(self.loadings))]).astype(np.float32)
        code = np.zeros((len(rows), len(design)), np.float32)
        for step in range(NEWTON_STEPS):
            means = np.exp((offset + code @ design).clip(-25, 25))
            slope, weight, _ = self.slopes(counts, means)
            if step == 0:  # far from the mode, a regression of the logs is the surer step
                slope = weight * np.log((counts + 0.5) / (means + 0.5))
            curvature = (weight @ squares).reshape(-1, *prior.shape) + prior
            move = np.linalg.solve(curvature, (slope @ design.T - code @ prior)[..., None])[..., 0]
            code += move / np.maximum(np.abs(move).max(1, keepdims=True) / 2, 1)
        return code[:, 1:], counts, np.exp((offset + code @ design).clip(-25, 25))

    def slopes(self, counts: Numbers, means: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The log likelihood's slope and curvature in the log mean, and the chance of a dropout."""
        size = self._size.astype(means.dtype)
        dropped = expit(self.dropout.astype(means.dtype) + size * np.log1p(means / size))
        dropped *= counts == 0
        share = (1 - dropped) * size / (size + means)
        # Midway between the observed and the expected curvature, neither of which is safe alone.
        weight = share * means * (1 + (size + counts) / (size + means)) / 2
        return share * (counts - means), weight, dropped

    def gradients(self, counts: Numbers, means: Numbers) -> Numbers:
        """Of the log likelihood, in (log mean, tightness, dropout) by cells by genes."""
        slope, _, dropped = self.slopes(counts, means)
        size = self._size.astype(means.dtype)
        spread = digamma(counts + size) - digamma(size) - np.log1p(means / size)
        tightness = (1 - dropped) * size * spread - slope
        return np.stack([slope, tightness, dropped - expit(self.dropout).astype(means.dtype)])

    def codes(self, rows: Numbers) -> Numbers:
        """Cells by latents, on principal axes, in root mean square log fold changes of a gene."""
        centred = self.loadings - self.loadings.mean(1, keepdims=True)
        axes, sizes, _ = np.linalg.svd(centred / np.sqrt(centred.shape[1]), full_matrices=False)
        step = max(_CHUNK_VALUES // rows.shape[1], 1)
        parts = [self.encode(rows[at : at + step])[0] for at in range(0, max(len(rows), 1), step)]
        return np.asarray(np.vstack(parts) @ axes * sizes)

    def draw(self, rows: Reals, rng: np.random.Generator) -> Reals:
        """These rows with counts for their batch and library, which becomes the counts' sum."""
        name = self.study.cells.library if self.study.cells else ""
        at, (least, most) = self.study.position(name), self.study.variables[name].steps
        library = np.nan_to_num(rows[:, [at]], nan=np.sqrt((least + 1) * most))
        codes = rng.standard_normal((len(rows), len(self.loadings)))
        shares = softmax(self.levels[self.batches(rows)] + codes @ self.loadings, axis=1)
        rates = shares * rng.gamma(self._size, 1 / self._size, shares.shape)
        rates *= rng.random(shares.shape) >= expit(self.dropout)
        rates += 1e-300
        counts = rng.multinomial(library[:, 0].astype(int), rates / rates.sum(1, keepdims=True))
        drawn = np.hstack([rows, counts])
        drawn[:, at] = counts.sum(1)
        return drawn

    @property
    def _size(self) -> Numbers:
        return np.asarray(np.exp(self.tightness.clip(-5, 6)))
