"""What a model's numbers must satisfy, since its file may come from anyone.

Each bound is far beyond what a fit gives, and short of where the arithmetic breaks down. A check
that fails raises ValueError.
"""

from collections.abc import Sequence

import numpy as np

from fedvambn_shared.network import Array, GaussianNode, Network
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.privacy.record import PrivacyRecord

# By the start of an array's name; the first that fits counts.
_RANGES = {
    "ranking/": (0, 1 + 1e-9),
    "course/trend": (-1e4, 1e4),  # in normal scores
    "genes/": (-1e4, 1e4),  # in logs
    "network/": (-1e12, 1e12),  # sampling multiplies these with each other in float32
    "weights/": (-1e12, 1e12),
    "slopes/": (-1e12, 1e12),
    "": (-1e30, 1e30),
}
_FARTHEST_SCORE = 1e4
_LEAST_SPREAD = 1e-7
_PATIENTS = 32


def check_array(name: str, array: Array) -> None:
    if array.dtype not in (np.float32, np.float64):
        raise ValueError(f"{name!r} holds something other than floats")
    least, most = next(ends for start, ends in _RANGES.items() if name.startswith(start))
    if not least <= float(array.min(initial=0)) <= float(array.max(initial=0)) <= most:
        raise ValueError(f"{name!r} holds a number that is out of range, or is none")


def check_scores(network: Network) -> None:
    """A fit gives each score a variance of 1. Modest slopes can still compound along a path."""
    with np.errstate(all="ignore"):
        drawn = network.sample(_PATIENTS, np.random.default_rng(0))
    for node in network.nodes:
        if isinstance(node, GaussianNode) and not (
            np.abs(drawn[node.name]).max() < _FARTHEST_SCORE
            and np.abs(node.root).max(1).min() > _LEAST_SPREAD
        ):
            raise ValueError(f"the scores of {node.name!r} are far from standard normal")


def check_record(record: PrivacyRecord, released: Sequence[Array]) -> None:
    """A record cannot be proved true, but one that contradicts itself is never shown."""
    if [sums.shape for sums in released] != [(release.size,) for release in record.releases]:
        raise ValueError("its released sums are not those of its privacy record")
    if (record.epsilon, record.delta, record.rho) == (None, None, None):
        return
    budget = Budget.model_validate(record.model_dump(include={"epsilon", "delta", "rho"}))
    charges = [release.rho or 0 for release in record.releases]
    if min(charges, default=1) <= 0 or sum(charges) > budget.rho * (1 + 1e-9):
        raise ValueError("its releases cost more than its epsilon")
