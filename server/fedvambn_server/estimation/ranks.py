"""Each question's rank score, which sites multiply, and how its products depend on the model."""

import numpy as np
from scipy.special import ndtri

from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.statistics.lookups import Lookups

ORDERS = 12


def hermite(values: Reals, shares: Reals) -> Reals:
    """The Hermite coefficients of a step function of a normal score, from order 1.

    By Mehler's formula, two such functions of scores with correlation r have the covariance
    sum(a[k] * b[k] * r ** (k + 1)).
    """
    cuts = ndtri(np.cumsum(shares)[:-1].clip(1e-12, 1 - 1e-12))
    jumps = np.diff(values) * np.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)
    before, now, found = np.zeros_like(cuts), np.ones_like(cuts), []
    for k in range(1, ORDERS + 1):
        found.append(jumps @ now / np.sqrt(k))
        before, now = now, (cuts * now - np.sqrt(k - 1) * before) / np.sqrt(k)
    return np.array(found)


def contrasts(questions: Questions, field: int) -> Reals:
    """Levels by questions: a discrete node as uncorrelated numbers with mean 0 and variance 1."""
    shares, columns = questions.ranking[field], []
    for question in (questions[q] for q in questions.of_field[field]):
        column = np.where(
            question.answers == MISSING, 0, question.answers - question.shares(shares)[1]
        )
        columns.append(column / np.sqrt(shares @ column**2 + 1e-12))
    return np.array(columns).T


class Ranks:
    """A score is an answer's mid-rank, standardised, and zero where the question was not asked."""

    def __init__(self, questions: Questions, patients: float) -> None:
        self.questions = questions
        self.tables: list[Reals] = []
        curves, asked = [], []
        for question in questions:
            cell_shares = questions.ranking[question.field]
            shares = question.shares(cell_shares)
            ranks = np.cumsum(shares) - shares / 2 - 0.5
            # The floor keeps the score of an answer that almost nobody gives within reason.
            ranks /= np.sqrt(shares @ ranks**2 + 0.25 / patients)
            self.tables.append(np.where(question.answers == MISSING, 0, ranks[question.answers]))
            asked.append(question.answers != MISSING)
            curve = hermite(ranks, shares)
            if questions.layout.fields[question.field].discrete:
                curve = np.eye(ORDERS)[0] * np.sqrt(shares @ ranks**2 / (cell_shares @ asked[-1]))
            curves.append(curve)
        self.curves = np.array(curves).T  # orders by questions
        fields = [question.field for question in questions]
        self.scores = Lookups.of(zip(fields, self.tables, strict=True))
        self.asked = Lookups.of(zip(fields, asked, strict=True))

    def bounds(self) -> tuple[Reals, Reals]:
        """The least and greatest correlation of two yes/no questions; 0 for all other pairs."""
        shares = [q.shares(self.questions.ranking[q.field]) for q in self.questions]
        yes_no = np.array([len(share) == 2 for share in shares])
        odds = np.sqrt([share[-1] / share[0] for share in shares])
        opposed, alike, pairs = (
            np.outer(odds, odds),
            np.outer(odds, 1 / odds),
            np.outer(yes_no, yes_no),
        )
        return -np.minimum(opposed, 1 / opposed) * pairs, np.minimum(alike, 1 / alike) * pairs

    def second_moments(self, cells: Cells) -> tuple[Reals, Reals]:
        """The mean product of two scores, and the share of patients who were asked both."""
        moments = np.zeros((2, len(self.tables), len(self.tables)))
        for start in range(0, cells.shape[1], 4096):
            for moment, lookups in zip(moments, (self.scores, self.asked), strict=True):
                rows = lookups.read(cells[:, start : start + 4096])
                moment += rows @ rows.T
        return moments[0] / cells.shape[1], moments[1] / cells.shape[1]
