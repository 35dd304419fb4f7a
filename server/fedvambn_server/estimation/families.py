"""The member of a variable's family that is nearest to its distribution so far."""

import numpy as np
from scipy.optimize import minimize

from fedvambn_shared.likelihoods import Family, Reals

_BOUNDS = ((-12.0, 12.0), (-3.0, 9.0))


def nearest_member(family: Family, shares: Reals, piles: Reals) -> tuple[Reals, Reals]:
    """Its shares by maximum likelihood, and the piles that lie on top of them.

    Cells with a pile have no say, since their share is not the family's alone.
    """
    piles = piles.copy()
    if family.inflated:
        piles[0] = piles[0] or (shares[0] + 0.2) / 2  # zeros are expected, even if not yet seen
    free = piles == 0
    if not free.any():
        return shares, piles

    def masses(parameters: Reals) -> Reals:
        return np.asarray(family.masses(*parameters).clip(0) + 1e-200)

    def misfit(parameters: Reals) -> float:
        mass = masses(parameters)
        # A few stray values must not widen the rest, nor a member hide itself under a pile.
        inside = mass[free] / (mass[free].sum() + 0.02 * mass[~free].sum())
        return float(-shares[free] @ np.log(inside + 0.01 / family.size))

    start = min((np.array([level, 1.0]) for level in range(-6, 7)), key=misfit)
    simplex = start + np.array([[0, 0], [0.5, 0], [0, 1]])
    best = minimize(
        misfit,
        start,
        method="Nelder-Mead",
        bounds=_BOUNDS,
        options={"initial_simplex": simplex, "xatol": 0.01, "fatol": 1e-6},
    )
    member = masses(best.x)
    if family.inflated:
        member[0] = 1e-200
    return member / member.sum(), piles
