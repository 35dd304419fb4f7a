"""Discrete Gaussian noise from OpenDP's exact sampler, which cannot be seeded.

Noise with variance CLIP_STEPS^2 / (2 rho) on integers that one patient moves by at most CLIP_STEPS
is rho-zCDP (Canonne, Kamath and Steinke 2020). Sites add it in shares. A sum of discrete Gaussians
is not quite one itself, but from a sigma of 4 the correction is below 1e-60 for each entry
(Kairouz, Liu and Steinke 2021), far inside the margin by which sigma is rounded up here.
"""

import math

import numpy as np
from numpy.typing import NDArray
from opendp.domains import atom_domain, vector_domain
from opendp.measurements import make_gaussian
from opendp.metrics import l2_distance
from opendp.mod import enable_features

from fedvambn_shared.privacy.accounting import CLIP_STEPS

MIN_SIGMA = 4.0


def site_sigma(rho: float, share: float) -> float:
    """In grid steps, for a site that adds this share of the variance that rho calls for."""
    return max(CLIP_STEPS * math.sqrt(share / (2 * rho)) * (1 + 1e-12), MIN_SIGMA)


def draw_noise(size: int, sigma: float) -> NDArray[np.int64]:
    enable_features("contrib")
    # OpenDP's plain `int` has 32 bits, and would cut the noise off without a word.
    add_noise = make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="f64"), sigma)
    return np.array(add_noise(np.zeros(size, np.int64)), np.int64)
