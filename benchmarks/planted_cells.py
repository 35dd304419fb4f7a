"""Count matrices with known types, made without the model's code, and the study that fits them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax


@dataclass(frozen=True)
class Design:
    types: int = 5
    cells: int = 2000
    genes: int = 400
    batches: int = 2
    depth: float = 6  # counts for each gene, on average
    strength: float = 1.3  # the spread of the log fold change of a gene that marks a type
    states: float = 0.5  # the same for the continuous states within types
    doublets: float = 0.05
    twist: float = 0.1  # the spread of what a batch does to one type alone
    evenness: float = 3  # of the types' shares; the smaller, the less equal

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng([seed, 7])
        return cls(
            types=1 + seed % 8,
            cells=int(rng.choice([400, 1000, 3000])),
            batches=int(rng.integers(1, 4)),
            depth=rng.choice([1.5, 5, 15]),
            strength=rng.uniform(0.9, 2),
            states=rng.choice([0, 0.4, 0.6, 0.8]),
            doublets=rng.choice([0, 0.04, 0.1]),
            twist=rng.choice([0, 0.1, 0.25]),
            evenness=rng.choice([1, 3, 20]),
        )


def planted(design, seed):
    """A table of cells. `kind` is each one's type, or that of a doublet's larger half."""
    rng, cells, genes, types = np.random.default_rng(seed), design.cells, design.genes, design.types

    def programmes(count, share, spread):
        return rng.normal(0, spread, (count, genes)) * (rng.random((count, genes)) < share)

    profiles = programmes(types, 0.3, design.strength)
    for own in range(2, types):
        if rng.random() < 0.3:  # a close relative of an earlier type
            profiles[own] = profiles[rng.integers(own)] + 0.7 * profiles[own]
    shares = 0.03 + (1 - 0.03 * types) * rng.dirichlet(np.full(types, design.evenness))
    base, batch = rng.normal(0, 1.2, genes), rng.integers(design.batches, size=cells)
    effects = programmes(design.batches, 1, 0.5)[:, None] + np.array(
        [programmes(types, 1, design.twist) for _ in range(design.batches)]
    )
    cycle = programmes(2, 0.15, design.states)
    along, skewed = (programmes(types, 0.2, design.states) for _ in range(2))

    def rates(kind):
        phase = rng.uniform(0, 2 * np.pi, cells)
        logs = base + profiles[kind] + effects[batch, kind]
        logs += np.c_[np.cos(phase), np.sin(phase)] @ cycle
        logs += rng.uniform(-1.7, 1.7, (cells, 1)) * along[kind]
        logs += (rng.exponential(0.7, (cells, 1)) - 0.7) * skewed[kind]
        return softmax(logs, axis=1)

    kind, other = rng.choice(types, (2, cells), p=shares)
    doublet = rng.random(cells) < design.doublets
    part = (doublet * rng.uniform(0.25, 0.5, cells))[:, None]
    depth = design.depth * genes * rng.lognormal(0, 0.4, design.batches)[batch]
    depth *= rng.lognormal(0, 0.45, cells) * (1 + doublet)
    means = ((1 - part) * rates(kind) + part * rates(other)) * depth[:, None]
    size = rng.lognormal(1.3, 0.6, genes)
    counts = rng.poisson(means * rng.gamma(size, 1 / size, means.shape))
    notes = {"cell": np.arange(cells), "batch": batch, "kind": kind, "doublet": doublet}
    return pd.DataFrame(notes).join(pd.DataFrame(counts).add_prefix("g"))


def study_of(genes, batches, latents=10):
    """A cell is the unit. Its batch is in the column `batch`."""
    variables = {"library": {"type": "count", "range": [0, 1_000_000]}}
    cells = {"unit": "cell", "genes": list(genes), "library": "library", "latents": latents}
    if len(batches) > 1:
        variables["batch"] = {"type": "categorical", "levels": list(batches)}
        cells["batch"] = "batch"
    modules = {"cell": {"role": "baseline", "variables": variables}}
    return {"name": "cells", "patient": "cell", "cells": cells, "modules": modules}
