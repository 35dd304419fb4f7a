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
from fedvambn_shared.statistics import Products
from fedvambn_shared.statistics.lookups import Matrix

GATE_WORTH = 0.35  # of a gate's correlations, beside those of a value
Positions = NDArray[np.intp]


@dataclass(frozen=True)
class Kind:
    """Terms of one shape. Term k adds theta[k] * (pattern - centre[k]) to a block of correlations."""

    pattern: Reals  # questions by questions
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
        visit = np.array([(f.visit or 0) - (f.kind == "dropout") for f in fields], float)
        self._time = (visit - visit.mean()) / max(np.ptp(visit), 1)
        self.worth = self._worth(np.diag(both))

        self.kinds: dict[str, Kind] = {}
        scales, importances = [], []
        repeated, tracks = self.visits > 1, np.arange(len(self.visits))
        upper, own = tracks[:, None] < tracks, tracks[:, None] == tracks
        gap = np.abs(visit[:, None] - visit)
        shapes = {
            "level": (np.ones_like(gap), upper | own),
            "same visit": (1.0 * (gap == 0), upper & repeated & repeated[:, None]),
            "trend": (np.tile(self._time[:, None], len(visit)), ~own & repeated[:, None]),
            "decay": (-np.log(np.maximum(gap, 1)), own),
        }
        weight = both * free
        total, matter = self._blocks(weight), np.outer(self.worth, self.worth) * free
        for name, (pattern, wanted) in shapes.items():
            centre = self._blocks(weight * pattern) / np.maximum(total, 1e-12) * (name != "level")
            square = (pattern - centre[np.ix_(self.track, self.track)]) ** 2
            scale = self._blocks(weight * square)
            a, b = np.nonzero(wanted & (scale > 1e-3))
            start = sum(map(len, scales))
            self.kinds[name] = Kind(pattern, a, b, centre[a, b], slice(start, start + len(a)))
            scales.append(scale[a, b])
            importances.append(self._blocks(matter * square)[a, b] / (1 + (a == b)))
        self.scale = np.concatenate(scales)  # an entry's mean, per unit of its term
        self.importance = np.concatenate(importances)
        self._left, self._right, self._slots = self._entries(visit)

    def __len__(self) -> int:
        return len(self.scale)

    def statistic(self, weights: Reals) -> Products:
        """Measures each term with a positive weight, as that weight times its theta."""
        chosen = np.flatnonzero(weights)
        slots = sparse.diags_array(weights[chosen] / self.scale[chosen]) @ self._slots[chosen]
        used = np.unique(slots.indices)
        mix = sparse.vstack(
            [sparse.eye_array(len(self.track)), self.members, self.members * self._time]
        )
        return Products(
            lookups=self.ranks.scores,
            mix=Matrix.of(sparse.csr_array(mix)),
            left=self._left[used],
            right=self._right[used],
            slots=Matrix.of(sparse.csr_array(slots[:, used])),
        )

    def correlations(self, theta: Reals) -> Reals:
        """Questions by questions: the mean product of scores, over `both`."""
        half = np.zeros_like(self.both)
        for kind in self.kinds.values():
            own = theta[kind.span] / (1 + (kind.first == kind.second))
            half += self.spread(kind, own) * kind.pattern - self.spread(kind, own * kind.centre)
        return np.asarray((half + half.T) * self.free)

    def spread(self, kind: Kind, values: Reals) -> Reals:
        """Each term's value at all pairs of its first and second track's questions."""
        tracks = np.zeros((len(self.visits), len(self.visits)))
        tracks[kind.first, kind.second] = values
        return tracks[np.ix_(self.track, self.track)]

    def _blocks(self, matrix: Reals) -> Reals:
        return np.asarray(self.members @ (self.members @ matrix.T).T)

    def _worth(self, asked: Reals) -> Reals:
        """How much a question's correlations matter. A gate matters as much as it varies."""
        questions, worth = self.ranks.questions, []
        for question, share in zip(questions, asked, strict=True):
            field = questions.layout.fields[question.field]
            rate = questions.ranking[question.field].min()
            breadth = {"value": 0, "no value": 1, "no module": 2}.get(field.kind, 3)
            varies = GATE_WORTH * breadth * 4 * rate * (1 - rate) * share
            worth.append(min(varies, 1) if breadth else min(1, 0.3 + 1.4 * share))
        return np.array(worth) + 1e-3

    def _entries(self, visit: Reals) -> tuple[Positions, Positions, sparse.csr_array]:
        """Each term's entry, as a weighted sum of products of two factors.

        The factors are the scores, then each track's sum over visits, then its sum times time.
        """
        count, tracks = len(self.track), len(self.visits)
        own = self.track[:, None] == self.track
        rows, lefts, rights, weights = [], [], [], []

        def add(row: Positions, left: Positions, right: Positions, weight: Reals | float) -> None:
            rows.append(row)
            lefts.append(left)
            rights.append(right)
            weights.append(np.broadcast_to(weight, row.shape))

        for name, kind in self.kinds.items():
            numbers = np.arange(kind.span.start, kind.span.stop)
            term = self.spread(kind, numbers + 1.0).astype(np.intp) - 1
            if name == "decay":
                i, j = np.nonzero((term >= 0) & ~np.eye(count, dtype=bool))
                centre = kind.centre[term[i, j] - kind.span.start]
                add(term[i, j], np.minimum(i, j), np.maximum(i, j), kind.pattern[i, j] - centre)
                continue
            whole = 1.0 if name == "level" else -kind.centre
            add(numbers, count + kind.first, count + kind.second, whole)
            if name == "trend":
                add(numbers, count + tracks + kind.first, count + kind.second, 1.0)
            else:
                # A level leaves out the squares; an excess adds the products at one visit.
                i, j = np.nonzero(
                    (term >= 0) & (visit[:, None] == visit) & (own == (name == "level"))
                )
                add(term[i, j], i, j, -1.0 if name == "level" else 1.0)
        factors = count + 2 * tracks
        pairs, columns = np.unique(
            np.concatenate(lefts) * factors + np.concatenate(rights), return_inverse=True
        )
        slots = sparse.csr_array(
            (np.concatenate(weights), (np.concatenate(rows), columns)),
            shape=(len(self), len(pairs)),
        )
        return pairs // factors, pairs % factors, slots
