"""The correlations of all questions, written as a few *terms* for each pair of tracks.

Two variables measured at ten visits have a hundred correlations, and a small study cannot pay for
them all. They are described by a level, an excess at the same visit, and a trend in each one's
visit; a variable with itself, by a level and a decay with the gap between visits. One term is one
entry of a patient's vector. Where the budget is ample, each question is a track of its own.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fedvambn_server.estimation.outline import Mask
from fedvambn_server.estimation.ranks import Ranks
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.network import Array
from fedvambn_shared.statistics import Products
from fedvambn_shared.statistics.lookups import Matrix

GATE_WORTH = 0.35  # of a gate's correlations, beside those of a value
Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Kind:
    """Terms of one shape. Term k adds theta[k] * (pattern - centre[k]) to a block of pairs."""

    pattern: Reals  # visits by visits
    first: Positions  # tracks
    second: Positions
    centre: Reals
    span: slice  # in the list of all terms


class Terms:
    def __init__(self, ranks: Ranks, both: Reals, free: Mask, pooled: bool) -> None:
        questions = ranks.questions
        fields = [questions.layout.fields[question.field] for question in questions]
        self.ranks, self.both, self.free = ranks, np.maximum(both, 1e-4), free
        self.track = np.array([q.track for q in questions]) if pooled else np.arange(len(questions))
        self.members = sparse.csr_array(
            (np.ones(len(fields)), (self.track, np.arange(len(fields))))
        )
        self.visits = np.bincount(self.track)
        self.gate = self.members @ np.array([f.kind != "value" for f in fields]) > 0
        # A dropout is filed under the last visit attended, whose values it follows.
        self._visit = np.array([(f.visit or 0) - (f.kind == "dropout") for f in fields])
        visit = np.arange(self._visit.max() + 1)
        self._time = (visit - self._visit.mean()) / max(visit[-1], 1)
        self.worth = self._worth(np.diag(both))

        self.kinds: dict[str, Kind] = {}
        repeated, tracks = self.visits > 1, np.arange(len(self.visits))
        upper, own = tracks[:, None] < tracks, tracks[:, None] == tracks
        gap = np.abs(visit[:, None] - visit)
        shapes = {
            "level": (np.ones(gap.shape), upper | own),
            "same visit": (1.0 * (gap == 0), upper & repeated & repeated[:, None]),
            "trend": (np.tile(self._time[:, None], len(visit)), ~own & repeated[:, None]),
            "decay": (-np.log(np.maximum(gap, 1)), own),
        }
        weight, matter = both * free, np.outer(self.worth, self.worth) * free
        total = np.maximum(self._blocks(weight), 1e-12)
        self.scale = np.zeros(0)  # an entry's mean, per unit of its term
        self.importance = np.zeros(0)
        for name, (pattern, wanted) in shapes.items():
            spread = pattern[np.ix_(self._visit, self._visit)]
            centre = self._blocks(weight * spread) / total * (name != "level")
            square = (spread - centre[np.ix_(self.track, self.track)]) ** 2
            scale = self._blocks(weight * square)
            a, b = np.nonzero(wanted & (scale > 1e-3))
            self.kinds[name] = Kind(
                pattern, a, b, centre[a, b], slice(len(self), len(self) + len(a))
            )
            self.scale = np.r_[self.scale, scale[a, b]]
            importance = self._blocks(matter * square)[a, b] / (1 + (a == b))
            self.importance = np.r_[self.importance, importance]

    def __len__(self) -> int:
        return len(self.scale)

    def rough_cost(self) -> Reals:
        """About the mean square of each entry with weight 1, had visits a correlation of a half."""
        sums = (1 + self.visits) / 2
        repeats = {"level": (1, 1), "trend": (0, 1)}
        parts = []
        for name, kind in self.kinds.items():
            first, second = repeats.get(name, (0, 0))
            parts.append(sums[kind.first] ** first * sums[kind.second] ** second)
        return np.asarray(np.concatenate(parts) / self.scale)

    def statistic(self, weights: Reals) -> Products:
        """Measures each term with a positive weight, as that weight times its theta."""
        chosen = weights > 0
        left, right, slots = self._entries(chosen)
        times = self.members * self._time[self._visit]
        mix = sparse.vstack([sparse.eye_array(len(self.track)), self.members, times])
        return Products(
            lookups=self.ranks.scores,
            mix=Matrix.of(sparse.csr_array(mix)),
            left=left.astype(np.int32),
            right=right.astype(np.int32),
            slots=Matrix.of((sparse.diags_array(weights / self.scale) @ slots).tocsr()[chosen]),
        )

    def correlations(self, theta: Reals) -> Reals:
        """Questions by questions: the mean product of scores, over `both`."""
        half = np.zeros_like(self.both)
        for kind in self.kinds.values():
            own = theta[kind.span] / (1 + (kind.first == kind.second))
            half += self.spread(kind, own) * kind.pattern[np.ix_(self._visit, self._visit)]
            half -= self.spread(kind, own * kind.centre)
        return np.asarray((half + half.T) * self.free)

    def spread(self, kind: Kind, values: Reals) -> Reals:
        """Each term's value at all pairs of its first and second track's questions."""
        tracks = np.zeros((len(self.visits), len(self.visits)))
        tracks[kind.first, kind.second] = values
        return np.asarray(tracks[self.track].take(self.track, axis=1))

    def _blocks(self, matrix: Reals) -> Reals:
        return np.asarray((self.members @ (self.members @ matrix).T).T)

    def _worth(self, asked: Reals) -> Reals:
        """How much a question's correlations matter. A gate matters as much as it varies."""
        questions, worth = self.ranks.questions, []
        for question, share in zip(questions, asked, strict=True):
            field = questions.layout.fields[question.field]
            rate = questions.ranking[question.field].min()
            breadth = {"value": 0, "no value": 1, "no module": 2}.get(field.kind, 3)
            varies = GATE_WORTH * breadth * 4 * rate * (1 - rate) * share
            worth.append(min(varies, 1) if breadth else min(1, 0.3 + 1.4 * share))
        return np.asarray(np.array(worth) + 1e-3)

    def _entries(self, chosen: Mask) -> tuple[Positions, Positions, sparse.csr_array]:
        """Each chosen term's entry, as a weighted sum of products of two factors.

        The factors are the scores, then each track's sum over visits, then its sum times time.
        """
        count, tracks = len(self.track), len(self.visits)
        question = np.full((tracks, len(self._time)), -1)
        question[self.track, self._visit] = np.arange(count)
        parts: list[tuple[Array, ...]] = []

        def add(term: Array, left: Array, right: Array, weight: Array | float) -> None:
            term, left, right, weight = np.broadcast_arrays(term, left, right, weight)
            used = (left >= 0) & (right >= 0) & (weight != 0)
            parts.append((term[used], left[used], right[used], weight[used]))

        for name, kind in self.kinds.items():
            taken = chosen[kind.span]
            term = kind.span.start + np.flatnonzero(taken)
            a, b, centre = kind.first[taken], kind.second[taken], kind.centre[taken]
            if name == "decay":
                t, s = np.triu_indices(len(self._time), 1)
                weight = 2 * (kind.pattern[t, s] - centre[:, None])
                add(term[:, None], question[a][:, t], question[a][:, s], weight)
                continue
            add(term, count + a, count + b, 1.0 if name == "level" else -centre)
            if name == "trend":
                add(term, count + tracks + a, count + b, 1.0)
            else:
                # A track's own level leaves out the squares; an excess adds one visit's products.
                sign = -1.0 * (a == b)[:, None] if name == "level" else 1.0
                add(term[:, None], question[a], question[b], sign)
        terms, left, right, weights = map(np.concatenate, zip(*parts, strict=True))
        factors = count + 2 * tracks
        pairs, columns = np.unique(left * factors + right, return_inverse=True)
        slots = sparse.csr_array((weights, (terms, columns)), shape=(len(self), len(pairs)))
        return pairs // factors, pairs % factors, slots
