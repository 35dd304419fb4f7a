"""Asks for a statistic with a well-chosen clip, and undoes the clip's bias.

Both use virtual patients from the model so far, which cost no privacy: what the clip does to
them is what it is taken to have done to the real ones.
"""

from dataclasses import dataclass

import numpy as np

from fedvambn_server.sites import Sites
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.statistics import Products, Sums

# How far virtual patients may mislead about the clipped-off part, as a share of its spread.
MISFIT = 0.03
MOST_WORK = 4e7  # entries computed for one look at virtual patients


@dataclass(frozen=True)
class _Clipping:
    """For each entry and clip, over virtual patients."""

    square: Reals  # the mean square, unclipped
    kept: Reals  # the share of a change in the mean that survives the clip
    lost: Reals  # the mean of (entry - clipped entry / kept)
    doubt: Reals  # its mean square
    patients: int


def _clipping(
    statistic: Sums | Products, virtual: Cells, clips: Reals, heavier: float = 0.0
) -> _Clipping:
    work = len(statistic.left if isinstance(statistic, Products) else statistic.lookups.fields)
    patients = min(virtual.shape[1], max(int(MOST_WORK / work), 400))
    chunk, rng = max(500_000 // work, 32), np.random.default_rng(0)
    first, second = 0.0, 0.0
    for start in range(0, patients, chunk):
        vectors = statistic.of_cells(virtual[:, start : min(start + chunk, patients)])
        squares = vectors * vectors
        norms = np.sqrt(squares.sum(0)) * np.exp(heavier * rng.normal(size=squares.shape[1]))
        factor = np.minimum(1, clips / np.maximum(norms, 1e-30)[:, None])
        powers = np.c_[np.ones(len(factor)), factor, factor**2].astype(np.float32)
        first += (vectors @ powers[:, : 1 + len(clips)]).astype(float) / patients
        second += (squares @ powers).astype(float) / patients
    mean, clipped = np.split(np.asarray(first), [1], axis=1)
    square, once, twice = np.split(np.asarray(second) + 1e-30, [1, 1 + len(clips)], axis=1)
    kept = once / square
    doubt = np.maximum(twice / kept**2 - square, 0)
    return _Clipping(square, kept, mean - clipped / kept, doubt, patients)


@dataclass(frozen=True, eq=False)
class Release:
    statistic: Sums | Products
    clip: float
    total: Reals
    noise: float

    def means(self, virtual: Cells, patients: float) -> tuple[Reals, Reals]:
        """Each entry's unclipped mean over the real patients, and the variance of its error."""
        seen = _clipping(self.statistic, virtual, np.array([self.clip]))
        mean = self.total / patients / seen.kept[:, 0] + seen.lost[:, 0]
        rounding = (self.clip / 2**20) ** 2
        return mean, _error(seen, self.noise, patients)[:, 0] + rounding


def _error(seen: _Clipping, noise: float | Reals, patients: float) -> Reals:
    unseen = 1 / patients + 1 / seen.patients + MISFIT**2
    return np.asarray((noise / patients / seen.kept) ** 2 + unseen * seen.doubt)


def measure(
    sites: Sites,
    stage: str,
    statistic: Sums | Products,
    share: float,
    virtual: Cells,
    patients: float,
) -> Release:
    """One round, with the clip that best trades noise against bias."""
    norms = np.linalg.norm(statistic.of_cells(virtual[:, :200]), axis=0)
    clips = max(float(np.sqrt(np.mean(norms**2))), 1e-6) * np.geomspace(0.6, 30, 24)
    noise = sites.noise / np.sqrt(share)
    # Real patients are odder than virtual ones, so the norms are given a heavier tail.
    seen = _clipping(statistic, virtual[:, :3000], clips, heavier=0.15)
    # An entry was weighted by what it is worth, so its size says how much its error matters.
    errors = (seen.square * _error(seen, noise * clips, patients)).sum(0)
    clip = float(clips[errors.argmin()] if sites.noise else clips[-1])
    return Release(statistic, clip, sites.ask(stage, statistic, share, clip), noise * clip)


def mean_squares(statistic: Sums | Products, virtual: Cells) -> Reals:
    return _clipping(statistic, virtual, np.ones(1)).square[:, 0]


def affordable(sites: Sites, share: float, patients: float) -> float:
    """The budget for `allocation.precisions`: what a share buys, summed over a round's entries."""
    return share * (patients / max(sites.noise, 1e-3)) ** 2 / 1.15  # clipping wastes a little
