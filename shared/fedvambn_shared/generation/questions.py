"""The model's dimensions: the ordered questions that together give every field its cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.layout import Field, Layout
from fedvambn_shared.likelihoods import MISSING, Cells, Reals

Scores = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Question:
    field: int
    answers: Cells  # for each of the field's cells; MISSING where an earlier question settled it
    track: int  # the same for one question at all of its visits

    def shares(self, cell_shares: Reals) -> Reals:
        """The share of each answer among the patients who are asked."""
        asked = self.answers != MISSING
        totals = np.bincount(self.answers[asked], cell_shares[asked] + 1e-12)
        return np.asarray(totals / totals.sum())


class Questions(Sequence[Question]):
    """A field's questions follow from `ranking`, its shares when they were chosen.

    A gate that is always open or always shut needs no question.
    """

    def __init__(self, layout: Layout, ranking: Sequence[Reals]) -> None:
        if [shares.shape for shares in ranking] != [(f.likelihood.size,) for f in layout.fields]:
            raise ValueError("the shares do not fit the study's fields")
        self.layout, self.ranking = layout, ranking
        self._all: list[Question] = []
        self.of_field: list[list[int]] = [[] for _ in layout.fields]
        self.of_node: dict[str, list[int]] = {}
        tracks: dict[tuple[int, int], int] = {}
        for fields in layout.tracks:
            pooled = np.mean([ranking[f] for f in fields], axis=0)
            for f in fields:
                field = layout.fields[f]
                if field.kind != "value" and ranking[f].min() == 0:
                    continue
                for turn, answers in enumerate(field.likelihood.questions(pooled)):
                    self.of_field[f].append(len(self._all))
                    self.of_node.setdefault(field.node, []).append(len(self._all))
                    track = tracks.setdefault((fields[0], turn), len(tracks))
                    self._all.append(Question(f, answers, track))

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, index: int) -> Question:  # type: ignore[override]
        return self._all[index]

    def field_of(self, node: str) -> Field:
        """The first field in a node; the others are of the same module and sort."""
        return self.layout.fields[self[self.of_node[node][0]].field]

    def fill(self, cells: Cells, field: int, scores: Scores, cuts: Sequence[Scores]) -> None:
        """Write a field's cells from its questions' scores. Its gate must be filled already."""
        row, asked = cells[field], self.of_field[field]
        if asked:
            answers = self[asked[-1]].answers
            cell_of_answer = np.argsort(answers)[(answers == MISSING).sum() :]
            row[:] = cell_of_answer[np.searchsorted(cuts[asked[-1]], scores[asked[-1]])]
        else:
            row[:] = self.ranking[field].argmax()
        for q in reversed(asked[:-1]):
            row[scores[q] > cuts[q][0]] = self[q].answers.argmax()
        if (gate := self.layout.fields[field].gate) is not None:
            row[cells[gate] != 0] = MISSING
