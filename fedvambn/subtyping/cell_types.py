"""The types among cells' codes: groups with a clear gap between any two.

Codes this exact show every state within a type, so a likelihood would go on dividing, and a mean
silhouette overlooks small types and close relatives. Here the cells are cut into many pieces, and
neighbours are joined unless the cells thin out between them (after Magland and Barnett 2015).
"""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from scipy.special import softmax
from scipy.stats import multivariate_t
from sklearn.cluster import KMeans

from fedvambn.subtyping.mixture import memberships
from fedvambn_shared.likelihoods import Reals

Members = NDArray[np.intp]

MOST_FITTED = 10_000  # cells; the others are only assigned
MOST_PIECES = 48
# These were chosen on the first 56 random designs of benchmarks/planted_cells.py.
FEWEST, LEAST_SHARE = 8, 0.003  # cells of a type, and its share of all
DEEPEST = 0.35  # the density in a gap, as a share of that of the smaller group
SURENESS = 4.0  # standard errors by which a gap must hold fewer cells
LEAST_APART, FAR_APART = 1.15, 6.0  # in the groups' radius: needed for a gap, and enough for one
NEAREST, BETWEEN_BATCHES = 0.3, 0.6  # of two types, in the usual distance of two cells
OFF_LINE = 0.45  # how far doublets lie off the line between their types, in its length


def cell_types(codes: Reals, batches: Members, count: int | None, most: int, seed: int) -> Reals:
    """Cells by types, the largest first: the chance of each. Without `count`, at most `most`."""
    chosen = np.random.default_rng(seed).permutation(len(codes))[:MOST_FITTED]
    sample = codes[chosen]
    groups = _real(sample, _joined(sample, batches[chosen], _pieces(sample, seed)))
    if count is not None and count > len(groups):
        return memberships(codes[None], [count], seed)
    while len(groups) > (count or most):
        _join(groups, *_pairs(sample, groups)[0][1:])
    return _chances(codes, [sample[group] for group in groups])


def _pieces(codes: Reals, seed: int) -> list[Members]:
    count = int(np.clip(len(np.unique(codes, axis=0)) // (2 * FEWEST), 1, MOST_PIECES))
    labels = KMeans(count, n_init=2, random_state=seed % 2**32).fit_predict(codes)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _pairs(codes: Reals, groups: list[Members]) -> list[tuple[float, int, int]]:
    """Every two groups after the distance of their centres, the nearest first."""
    distances = pdist([codes[group].mean(0) for group in groups]).tolist()
    pairs = combinations(range(len(groups)), 2)
    return sorted((distance, *pair) for distance, pair in zip(distances, pairs, strict=True))


def _join(groups: list[Members], a: int, b: int) -> None:
    groups[a] = np.r_[groups[a], groups[b]]
    del groups[b]


def _joined(codes: Reals, batches: Members, groups: list[Members]) -> list[Members]:
    """Joins the nearest two that do not stand apart, until all do."""
    usual, apart = float(np.sqrt(2 * codes.var(0).sum())), set()
    while True:
        for distance, a, b in _pairs(codes, groups):
            one, other = groups[a], groups[b]
            if (key := (one[0], len(one), other[0], len(other))) in apart:
                continue
            # A batch may shift one type more than the others, which its levels cannot undo.
            shifted = _shared(batches[one], batches[other]) < 0.25
            near = distance < (BETWEEN_BATCHES if shifted else NEAREST) * usual
            if near or not _gap(codes[one], codes[other]):
                _join(groups, a, b)
                break
            apart.add(key)
        else:
            return groups


def _shared(one: Members, other: Members) -> float:
    """The overlap of two groups' shares of the batches."""
    size = max(one.max(), other.max()) + 1
    return float(
        np.minimum(*(np.bincount(own, minlength=size) / len(own) for own in (one, other))).sum()
    )


def _gap(one: Reals, other: Reals) -> bool:
    """Whether they are far apart for their size, and few cells lie between them."""
    line, latents = other.mean(0) - one.mean(0), one.shape[1]
    within = np.vstack([one - one.mean(0), other - other.mean(0)])
    spread = within.T @ within / len(within)
    if line @ line <= LEAST_APART**2 * spread.trace():
        return False
    if line @ line > FAR_APART**2 * spread.trace():
        return True
    # Fisher's direction, held back where few cells would let it find a gap in anything.
    ridge = (0.1 + 10 * latents / len(within)) * spread.trace() / latents + 1e-12
    direction = np.linalg.solve(spread + ridge * np.eye(latents), line)
    along = np.sort((np.vstack([one, other]) - one.mean(0)) @ direction / (line @ direction))
    starts = np.linspace(-0.5, 1, 61)
    for width in (0.15, 0.25, 0.4):
        counts = np.searchsorted(along, starts + width) - np.searchsorted(along, starts)
        before, after = np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1]
        peaks = np.minimum(before, after)
        sure = peaks - counts > SURENESS * np.sqrt(peaks + counts)
        if (sure & (counts < DEEPEST * peaks) & (starts > 0) & (starts + width < 1)).any():
            return True
    return False


def _real(codes: Reals, groups: list[Members]) -> list[Members]:
    """Without stray cells, and doublets: a small group between two types."""
    kept: list[Members] = []
    for group in sorted(groups, key=len, reverse=True):
        parents = [codes[other].mean(0) for other in kept if len(other) > 3 * len(group)]
        mixed = any(_between(codes[group].mean(0), *pair) for pair in combinations(parents, 2))
        if not kept or (len(group) >= max(FEWEST, LEAST_SHARE * len(codes)) and not mixed):
            kept.append(group)
    return kept


def _between(point: Reals, start: Reals, end: Reals) -> bool:
    line = end - start
    along = (point - start) @ line / (line @ line)
    off = np.linalg.norm(point - start - along * line) / np.linalg.norm(line)
    return bool(0.15 < along < 0.85 and off < OFF_LINE)


def _chances(codes: Reals, groups: list[Reals]) -> Reals:
    """All types have one shape, or the widest would take every doublet. Its tails are heavy."""
    offsets = np.vstack([group - group.mean(0) for group in groups])
    floor = (0.1 * offsets.var() + 1e-9) * np.eye(codes.shape[1])
    shape = multivariate_t(np.zeros(len(floor)), offsets.T @ offsets / len(offsets) + floor, df=10)
    fits = [np.log(len(group)) + shape.logpdf(codes - group.mean(0)) for group in groups]
    chances = softmax(np.transpose(fits), axis=1)
    sizes = np.bincount(chances.argmax(1))
    chances = chances[:, np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    return np.asarray(chances / chances.sum(1, keepdims=True))
