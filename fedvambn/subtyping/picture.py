"""Patients on a plane, coloured by subtype."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.extras import require
from fedvambn_shared.likelihoods import Reals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENDINGS = (".png", ".svg", ".pdf")
MOST_POINTS = 5000


def check_picture(path: Path | None, umap: bool) -> None:
    """Refuse, before any work is done, a picture that cannot be drawn."""
    require("matplotlib", "A picture of subtypes", "plots")
    if umap:
        require("umap", "UMAP", "umap")
    if path is not None and path.suffix.lower() not in ENDINGS:
        raise FedvambnError(f"Cannot draw {path}. End its name in one of {', '.join(ENDINGS)}.")


def picture(codes: Reals, subtype: NDArray[np.intp], umap: bool, seed: int) -> "Figure":
    from matplotlib.figure import Figure

    shown = np.random.default_rng(seed).permutation(len(codes))[:MOST_POINTS]
    points = _umap(codes[shown], seed) if umap else _discriminants(codes, subtype)[shown]
    figure = Figure((7, 5), dpi=150, layout="constrained")
    axes = figure.subplots()
    for number, size in zip(*np.unique(subtype, return_counts=True), strict=True):
        x, y = points[subtype[shown] == number].T
        label, marker = f"Subtype {number} ({size:,})", "os^D"[(number - 1) % 4]
        axes.scatter(x, y, s=12, marker=marker, alpha=0.7, linewidths=0, label=label)
    name = "UMAP" if umap else "Discriminant"
    axes.set(xlabel=f"{name} 1", ylabel=f"{name} 2", xticks=[], yticks=[])
    axes.set_title("Each point is a real patient. Keep this picture at the site.", fontsize=10)
    figure.legend(loc="outside right upper", frameon=False, markerscale=1.5)
    return figure


def _discriminants(codes: Reals, subtype: NDArray[np.intp]) -> Reals:
    """The directions that part the subtypes, and after those the ones that vary most."""
    codes = np.pad(codes - codes.mean(0), ((0, 0), (0, 1)))  # a lone code still needs a plane
    within = codes.copy()
    for number in np.unique(subtype):
        within[subtype == number] -= codes[subtype == number].mean(0)
    ridge = (0.3 * codes.var(0).mean() + 1e-9) * len(codes) * np.eye(codes.shape[1])
    return np.asarray(codes @ eigh(codes.T @ codes, within.T @ within + ridge)[1][:, :-3:-1])


def _umap(codes: Reals, seed: int) -> Reals:
    with warnings.catch_warnings(action="ignore", category=ImportWarning):  # of TensorFlow
        umap = import_module("umap")

    return np.asarray(umap.UMAP(random_state=seed % 2**32, n_jobs=1).fit_transform(codes))
