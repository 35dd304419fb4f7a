"""Normal scores with mean zero, some of which are known to lie in intervals.

`propagation` turns the intervals into noisy readings, after which all is Gaussian. Draws start from
there, and Gibbs sweeps give them the intervals' own shape.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.inference.intervals import FAR, quantile
from fedvambn_shared.inference.latent import Part
from fedvambn_shared.inference.propagation import Propagation, whitener
from fedvambn_shared.likelihoods import Reals

GIBBS_SWEEPS = 4
_BLOCK = 12


class Boxes:
    """`low` and `high` are cases by the part's questions. They count only where `known`."""

    def __init__(self, part: Part, low: Reals, high: Reals, known: NDArray[np.bool_]) -> None:
        self._covariance = part.covariance
        # The bounded questions come first, and the others pad the cases to one length.
        self._asked = np.argsort(~known, axis=1, kind="stable")[:, : max(known.sum(1).max(), 1)]
        self._known = np.take_along_axis(known, self._asked, 1)
        self._low = np.where(self._known, np.take_along_axis(low, self._asked, 1), -FAR)
        self._high = np.where(self._known, np.take_along_axis(high, self._asked, 1), FAR)
        self._settled = Propagation(part.single, self._asked, self._known, self._low, self._high)

    def log_probability(self) -> Reals:
        return self._settled.log_probability()

    def pull(self) -> Reals:
        """Cases by questions: what the covariance multiplies to give `means`."""
        return self._scattered(self._settled.pull)

    def means(self) -> Reals:
        return self.pull() @ self._covariance

    def variances(self) -> Reals:
        return self._settled.variances()

    def surprise(self) -> Reals:
        """Cases by two: the squared distance of the box from the centre, and its usual value."""
        settled = self._settled
        distance = settled.pull * (settled.readings - settled.noise * settled.pull)
        usual = self._known * (1 - settled.noise * settled.weight)
        return np.column_stack([distance.sum(1), usual.sum(1)])

    def moves(self, free: Reals, rng: np.random.Generator) -> Reals:
        """What turns draws from the prior into draws within the boxes.

        Both are questions by cases by draws.
        """
        bounded = self._asked, np.arange(len(self._asked))[:, None]
        start = free[bounded] * self._known[..., None]
        noise = self._settled.noise[..., None]
        blurred = start + np.sqrt(noise) * rng.standard_normal(start.shape)
        gap = self._settled.readings[..., None] - blurred
        moved = self._moved(self._settled.solve(gap))[bounded] * self._known[..., None]
        return self._moved(self._precision @ (self._gibbs(start + moved, rng) - start))

    def _moved(self, pull: Reals) -> Reals:
        """Questions by cases by draws: how far a pull on the bounded scores moves all."""
        used, whole = np.unique(self._asked), self._scattered(pull).swapaxes(0, 1)
        return np.tensordot(self._covariance[used], whole[used], (0, 0))

    def _gibbs(self, scores: Reals, rng: np.random.Generator) -> Reals:
        """Cases by bounded questions by draws."""
        low, high = self._low[..., None], self._high[..., None]
        scores, precision = scores.clip(low, high), self._precision
        spreads = np.einsum("cii->ci", precision)[..., None] ** -0.5
        # A narrow interval leaves a score nowhere to go.
        wide = np.flatnonzero(((high - low > 0.05 * spreads)[..., 0] & self._known).any(0))
        # One product serves a block of scores, and is then mended for those that have moved.
        for block in np.split(wide, range(_BLOCK, len(wide), _BLOCK)) * GIBBS_SWEEPS:
            rows = precision[:, block]
            pushes, within = rows @ scores, rows[:, :, block]
            moves = np.zeros_like(pushes)
            for turn, at in enumerate(block):
                push = pushes[:, turn] + (within[:, turn, None, :turn] @ moves[:, :turn])[:, 0]
                spread = spreads[:, at]
                centre = scores[:, at] - push * spread**2
                ends = (low[:, at] - centre) / spread, (high[:, at] - centre) / spread
                drawn = centre + spread * quantile(*ends, rng.random(centre.shape))
                moves[:, turn], scores[:, at] = drawn - scores[:, at], drawn
        return np.asarray(scores)

    @cached_property
    def _precision(self) -> Reals:
        """Of each case's bounded scores, before their bounds."""
        precision = np.tile(np.eye(self._asked.shape[1]), (len(self._asked), 1, 1))
        for own, asked, count in zip(precision, self._asked, self._known.sum(1), strict=True):
            whiten = whitener(self._covariance, asked[:count], 1e-10)
            own[:count, :count] = whiten.T @ whiten
        return precision

    def _scattered(self, values: Reals) -> Reals:
        """From the bounded questions to all, along the second axis."""
        whole = np.zeros((len(values), len(self._covariance), *values.shape[2:]))
        whole[np.nonzero(self._known)[0], self._asked[self._known]] = values[self._known]
        return whole
