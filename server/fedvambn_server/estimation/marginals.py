"""Every field's distribution, over several rounds that each probe the last one's estimate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from fedvambn_server.estimation.allocation import precisions
from fedvambn_server.estimation.density import Readings, estimate_shares, first_guess, pile_cells
from fedvambn_server.estimation.gates import gate_rates
from fedvambn_server.estimation.probes import PERSISTENCE, Probes, gate_probes, value_probes
from fedvambn_server.estimation.releases import Release
from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import MISSING, Cells, Number, Reals
from fedvambn_shared.statistics import Sums
from fedvambn_shared.statistics.lookups import Lookups, Matrix

GROUP_WORTH = 5.0  # an error in a compared group's size carries over to its effect


class Marginals:
    """`shares[f]` is the distribution of field f's cells among the patients who reach it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.shares = [
            first_guess(field.likelihood) if field.kind == "value" else np.array([0.95, 0.05])
            for field in layout.fields
        ]
        self.rounds: list[tuple[Release, dict[int, Probes]]] = []
        self.readings: dict[int, list[tuple[Probes, Reals, Reals]]] = {}  # with their variances
        self._gate_variance = np.full(len(layout.fields), 0.03)
        self._hidden = np.array([field.kind == "value" for field in layout.fields], float)
        for f, field in reversed(list(enumerate(layout.fields))):
            if field.gate is not None:
                self._hidden[field.gate] += self._hidden[f]

    def reach(self) -> Reals:
        """The share of all patients who reach each field."""
        reach = np.ones(len(self.shares))
        for f, field in enumerate(self.layout.fields):
            if field.gate is not None:
                reach[f] = reach[field.gate] * self.shares[field.gate][0]
        return reach

    def candidates(self, gates_only: bool = False) -> dict[int, Probes]:
        """All that could be measured, by track."""
        layout, reach, found = self.layout, self.reach(), {}
        groups = {
            layout.column_fields[layout.study.position(e.group)] for e in layout.study.effects
        }
        for track, fields in enumerate(layout.tracks):
            field = layout.fields[fields[0]]
            if field.kind != "value":
                rates = np.array([self.shares[f][1] for f in fields])
                found[track] = gate_probes(
                    rates, self._gate_variance[fields], reach[fields], self._hidden[fields]
                )
            elif not gates_only and field.likelihood.size > 1:
                probes = value_probes(field.likelihood, self._pooled(fields, reach), reach[fields])
                worth = GROUP_WORTH if groups & set(fields) else 1
                found[track] = replace(probes, importance=probes.importance * worth)
        return found

    def design(self, budget: float, gates_only: bool = False) -> tuple[Sums, dict[int, Probes]]:
        """The statistic that makes the most of a budget, and its weighted probes by track."""
        candidates = self.candidates(gates_only)
        importance, variance, cost = (
            np.concatenate([getattr(probes, name) for probes in candidates.values()])
            for name in ("importance", "variance", "cost")
        )
        precision = precisions(importance, variance, cost, budget)
        ends = np.cumsum([len(probes.cost) for probes in candidates.values()])
        sizes = np.split(np.sqrt(precision / (precision @ cost)), ends[:-1])
        chosen, lookups, rows = {}, [], []
        for (track, probes), size in zip(candidates.items(), sizes, strict=True):
            chosen[track] = replace(probes, weights=probes.weights * size[:, None])[size > 0]
            for weights, table in zip(chosen[track].weights, chosen[track].tables, strict=True):
                lookups += [(self.layout.tracks[track][t], table) for t in np.flatnonzero(weights)]
                rows.append(weights[weights != 0])
        pointers = np.cumsum([0, *map(len, rows)])
        mix = sparse.csr_array((np.concatenate(rows), np.arange(len(lookups)), pointers))
        return Sums(lookups=Lookups.of(lookups), mix=Matrix.of(mix)), chosen

    def update(self, virtual: Cells, patients: float) -> None:
        """Estimate afresh from all rounds, undoing their clips with these virtual patients."""
        found = self.readings = {}
        for release, chosen in self.rounds:
            mean, variance = release.means(virtual, patients)
            start = 0
            for track, probes in chosen.items():
                own = slice(start, start := start + len(probes.cost))
                found.setdefault(track, []).append((probes, mean[own], variance[own]))
        # A field's reach comes from its gates, so they go first, outermost first.
        kinds = ["dropout", "skipped", "no module", "no value", "value"]
        for kind in kinds:
            reach = self.reach()
            for track, parts in found.items():
                fields = self.layout.tracks[track]
                probes = Probes.join([part[0] for part in parts])
                if self.layout.fields[fields[0]].kind != kind or not len(probes.cost):
                    continue
                mean, variance = (np.concatenate([part[i] for part in parts]) for i in (1, 2))
                if kind == "value":
                    self._update_values(fields, probes, mean, variance, reach, patients)
                    continue
                for _ in fields if kind == "dropout" else [0]:  # each dropout gates the next
                    self._update_gates(fields, probes, mean, variance, reach)
                    reach = self.reach() if kind == "dropout" else reach

    def guess_patients(self, n: int, rng: np.random.Generator) -> Cells:
        """Virtual patients for the rounds before there is a draft: only visits are related."""
        cells = np.empty((len(self.shares), n), np.int16)
        for fields in self.layout.tracks:
            lasting = PERSISTENCE if self.layout.fields[fields[0]].kind == "value" else 0
            own = rng.normal(size=(len(fields), n))
            quantiles = ndtr(np.sqrt(lasting) * rng.normal(size=n) + np.sqrt(1 - lasting) * own)
            for f, quantile in zip(fields, quantiles, strict=True):
                cells[f] = np.searchsorted(np.cumsum(self.shares[f])[:-1], quantile)
        for f, field in enumerate(self.layout.fields):
            if field.gate is not None:
                cells[f, cells[field.gate] != 0] = MISSING
        return cells

    def with_surprises(self, virtual: Cells, rng: np.random.Generator) -> Cells:
        """A copy in which a few cells are ones that the estimate may have ruled out.

        Otherwise nothing would show how hard the clip bites those who do have such a cell, and a
        rate once taken for zero would be read too low ever after.
        """
        cells, fields = virtual.copy(), self.layout.fields
        count = max(int(virtual.shape[1] * min(0.01, 0.25 / len(fields))), 3)
        for row, field in zip(cells, fields, strict=True):
            likelihood, chosen = field.likelihood, rng.integers(len(row), size=count)
            odd = pile_cells(likelihood) if isinstance(likelihood, Number) else likelihood.size
            row[chosen] = np.where(row[chosen] == MISSING, MISSING, rng.choice(odd, count))
        return cells

    def _pooled(self, fields: Sequence[int], reach: Reals) -> Reals:
        return np.asarray(np.average([self.shares[f] for f in fields], 0, reach[fields] + 1e-6))

    def _update_gates(
        self, fields: list[int], probes: Probes, mean: Reals, variance: Reals, reach: Reals
    ) -> None:
        slopes = probes.weights * reach[fields]
        precision = (slopes**2).T @ (1 / variance) + 1e-2
        centred = mean - slopes.sum(1) * probes.tables[:, 0]
        rates, self._gate_variance[fields] = gate_rates(
            slopes.T @ (centred / variance) / precision, 1 / precision
        )
        for f, rate in zip(fields, rates, strict=True):
            self.shares[f] = np.array([1 - rate, rate])

    def _update_values(
        self,
        fields: list[int],
        probes: Probes,
        mean: Reals,
        variance: Reals,
        reach: Reals,
        patients: float,
    ) -> None:
        likelihood = self.layout.fields[fields[0]].likelihood
        weights = probes.weights * np.maximum(reach[fields], 1e-3)
        piles = np.zeros(likelihood.size)
        for cell in np.unique(probes.counted[probes.counted >= 0]).astype(int):
            own = probes.counted == cell
            slope = weights[own].sum(1)
            precision = slope**2 @ (1 / variance[own])
            centred = mean[own] - slope * (probes.tables[own, cell] - 1)
            share = slope @ (centred / variance[own]) / precision
            piles[cell] = (
                min(share, 1) if share > max(3 / np.sqrt(precision), 0.5 / patients) else 0
            )
        readings = Readings(weights, probes.tables, mean, variance)
        observed = patients * reach[fields].sum()
        shares = estimate_shares(likelihood, readings, self._pooled(fields, reach), piles, observed)
        for f, own_shares in zip(fields, shares, strict=True):
            self.shares[f] = own_shares
