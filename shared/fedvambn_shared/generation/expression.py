"""Gene counts of single cells, after scVI (Lopez et al. 2018) with a linear decoder.

A count is zero-inflated negative binomial. Its log mean is the cell's size, plus the gene's level
in the cell's batch, plus the gene's loadings times the cell's code. Size and batch have terms of
their own, so the code has no need to hold them. In place of an encoder, whose weights would cost
privacy too, each cell's code is its posterior mode under a standard normal. Virtual cells draw
theirs from a mixture, which is fitted to those modes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study import Study

Numbers = NDArray[np.floating]

NEWTON_STEPS = 4
SIZE_PRECISION = 0.1  # the library size is only a first guess at a cell's size
MOST_COMPONENTS = 256
_BLOCK_VALUES = 2**16  # arrays of so many stay in the cache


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


def blocks(count: int, values: int) -> Iterator[slice]:
    """Cuts `count` things of so many values each into runs that are quick to work on."""
    step = max(_BLOCK_VALUES // values, 1)
    return (slice(at, at + step) for at in range(0, count, step))


class Mixture(NamedTuple):
    """The prior of a virtual cell's code. A type may take several components."""

    shares: Numbers  # batches by components
    centres: Numbers  # components by latents
    roots: Numbers  # components by latents by latents: of their covariances

    def check(self, batches: int, latents: int) -> None:
        count = min(len(self.centres), MOST_COMPONENTS)
        shapes = [(batches, count), (count, latents), (count, latents, latents)]
        if [array.shape for array in self] != shapes:
            raise ValueError("an array of its cells' mixture has the wrong shape")
        if (self.shares < 0).any() or not np.allclose(self.shares.sum(1), 1):
            raise ValueError("its cells' mixture has shares that cannot be")

    def draw(self, batches: NDArray[np.intp], rng: np.random.Generator) -> Reals:
        picks = (self.shares.cumsum(1)[batches, :-1] < rng.random((len(batches), 1))).sum(1)
        normals = rng.standard_normal((len(batches), self.centres.shape[1], 1))
        return np.asarray(self.centres[picks] + (self.roots[picks] @ normals)[..., 0])


@dataclass(frozen=True, eq=False)
class Expression:
    """Its methods take rows: the study's columns, then the counts."""

    study: Study
    levels: Numbers  # batches by genes: the log of a gene's share of the library
    loadings: Numbers  # latents by genes; a fit leaves them centred and orthogonal, largest first
    tightness: Numbers  # the log of each gene's inverse dispersion
    dropout: Numbers  # the log odds of a zero that has nothing to do with the mean
    mixture: Mixture | None = None  # until it is learned, codes are standard normal

    def __post_init__(self) -> None:
        if any(
            getattr(self, n).shape != shape for n, shape in expression_shapes(self.study).items()
        ):
            raise ValueError("an array of its genes has the wrong shape")
        if self.mixture is not None:
            self.mixture.check(len(self.levels), len(self.loadings))

    def arrays(self) -> dict[str, Numbers]:
        weights = {name: getattr(self, name) for name in expression_shapes(self.study)}
        return weights | (self.mixture._asdict() if self.mixture else {})

    @classmethod
    def restore(cls, study: Study, arrays: Mapping[str, Numbers], prefix: str) -> Self:
        levels, loadings, tightness, dropout, *mixture = (
            arrays[prefix + name] for name in (*expression_shapes(study), *Mixture._fields)
        )
        return cls(study, levels, loadings, tightness, dropout, Mixture(*mixture))

    def batches(self, rows: Numbers) -> NDArray[np.intp]:
        name = self.study.cells and self.study.cells.batch
        level = rows[:, self.study.position(name)] if name else np.zeros(len(rows))
        return np.asarray(np.nan_to_num(level).clip(0, len(self.levels) - 1), np.intp)

    def encode(self, rows: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """Cells by latents, then the counts and their fitted means, cells by genes."""
        counts = np.fmax(rows[:, len(self.study.columns) :], 0, dtype=np.float32)
        offset = self.levels[self.batches(rows)].astype(np.float32)
        offset += np.log(counts.sum(1, keepdims=True) + 1)
        design, squares, places, prior = self._design
        code = np.zeros((len(rows), len(design)), np.float32)
        means = np.exp(offset.clip(-25, 25))
        ridge = 1 + 1e-5 * np.eye(len(design), dtype=np.float32)  # rounding may swallow the prior
        for step in range(NEWTON_STEPS):
            slope, weight, _ = self.slopes(counts, means)
            if step == 0:  # far from the mode, a regression of the logs is the surer step
                slope = weight * np.log((counts + 0.5) / (means + 0.5))
            curvature = (weight @ squares)[:, places] + prior
            curvature *= ridge
            move = np.linalg.solve(curvature, (slope @ design.T - code @ prior)[..., None])[..., 0]
            code += move / np.maximum(np.abs(move).max(1, keepdims=True) / 3, 1)
            means = np.exp((offset + code @ design).clip(-25, 25))
        return code[:, 1:], counts, means

    def slopes(self, counts: Numbers, means: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The log likelihood's slope and curvature in the log mean, and the chance of a dropout."""
        size, odds = self._size.astype(means.dtype), self._odds.astype(means.dtype)
        inverse = 1 / (size + means)
        share = size * inverse
        dropped = odds / (odds + np.exp(size * np.log(share))) * (counts == 0)
        share *= 1 - dropped
        # Midway between the observed and the expected curvature, neither of which is safe alone.
        weight = share * means * (1 + (size + counts) * inverse) / 2
        return share * (counts - means), weight, dropped

    def gradients(self, counts: Numbers, means: Numbers) -> Numbers:
        """Of the log likelihood, in (log mean, tightness, dropout) by cells by genes."""
        slope, _, dropped = self.slopes(counts, means)
        size = self._size.astype(means.dtype)
        spread = _digamma(counts + size) - _digamma(size) - np.log(1 + means / size)
        tightness = (1 - dropped) * size * spread - slope
        return np.stack([slope, tightness, dropped - expit(self.dropout).astype(means.dtype)])

    @cached_property
    def sizes(self) -> Numbers:
        """How far each latent moves the genes, in root mean square log fold changes."""
        return np.asarray(self.loadings.std(1))

    def codes(self, rows: Numbers) -> Numbers:
        """Cells by latents, times `sizes`, so that a distance is one between the cells' genes."""
        parts = [self.encode(rows[block])[0] for block in blocks(max(len(rows), 1), rows.shape[1])]
        return np.asarray(np.vstack(parts) * self.sizes)

    def draw(self, rows: Reals, rng: np.random.Generator) -> Reals:
        """These rows with counts for their batch and library, which becomes the counts' sum."""
        name = self.study.cells.library if self.study.cells else ""
        at, (least, most) = self.study.position(name), self.study.variables[name].steps
        library = np.nan_to_num(rows[:, [at]], nan=np.sqrt((least + 1) * most))
        batches, shape = self.batches(rows), (len(rows), len(self.loadings))
        codes = self.mixture.draw(batches, rng) if self.mixture else rng.standard_normal(shape)
        shares = softmax(self.levels[batches] + codes @ self.loadings, axis=1)
        rates = shares * rng.gamma(self._size, 1 / self._size, shares.shape)
        rates *= rng.random(shares.shape) >= expit(self.dropout)
        rates += 1e-300
        counts = rng.multinomial(library[:, 0].astype(int), rates / rates.sum(1, keepdims=True))
        drawn = np.hstack([rows, counts])
        drawn[:, at] = counts.sum(1)
        return drawn

    @cached_property
    def _size(self) -> Numbers:
        return np.asarray(np.exp(self.tightness.clip(-5, 6)))

    @cached_property
    def _odds(self) -> Numbers:
        return np.asarray(np.exp(self.dropout.clip(-30, 30)))

    @cached_property
    def _design(self) -> tuple[Numbers, Numbers, NDArray[np.intp], Numbers]:
        """The size and the latents by genes, their products, each pair's place, and their prior."""
        design = np.vstack([np.ones(len(self.dropout)), self.loadings], dtype=np.float32)
        a, b = np.triu_indices(len(design))
        places = np.empty((len(design), len(design)), np.intp)
        places[a, b] = places[b, a] = np.arange(len(a))
        prior = np.diag(np.r_[SIZE_PRECISION, np.ones(len(self.loadings))]).astype(np.float32)
        return design, (design[a] * design[b]).T, places, prior


def _digamma(x: Numbers) -> Numbers:
    """Two steps of its recurrence, then its series. SciPy's would take half of a fit's time."""
    far = x + 1.5
    small = 1 / (far * far)
    series = small * (1 / 24 - small * (7 / 960 - small * (31 / 8064)))
    return np.asarray(np.log(far) + series - 1 / x - 1 / (x + 1))
