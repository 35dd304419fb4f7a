"""Sums over many small matrices at once."""

import numpy as np

from fedvambn_shared.network import Array


def gram(part: Array) -> Array:
    """[strata, rows, nodes, width] to each node's cross-products [strata, nodes, width, width]."""
    if part.shape[-1] == 1:
        return np.asarray(np.einsum("sr...,sr...->s...", part, part)[..., None])
    part = part.swapaxes(1, 2)
    return np.asarray(part.mT @ part)


def log_determinant(matrices: Array, size: int) -> Array:
    """That of the last `size` dimensions given the others; not finite unless it is positive."""
    if matrices.shape[-1] == 1:
        return np.asarray(np.log(matrices[..., 0, 0]))
    try:
        pivots = np.linalg.cholesky(matrices).diagonal(axis1=-2, axis2=-1)
        return np.asarray(2 * np.log(pivots[..., -size:]).sum(axis=-1))
    except np.linalg.LinAlgError:
        # One singular matrix spoils the batch, so take the slower way that marks each.
        whole, given = map(np.linalg.slogdet, (matrices, matrices[..., :-size, :-size]))
        return np.asarray(whole.logabsdet - given.logabsdet + np.log(whole.sign * given.sign))
