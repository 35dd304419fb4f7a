"""AnnData's .h5ad, in the layout that anndata has written since 0.8.

It is read with h5py, since anndata itself holds pandas back, and would load every gene.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.stored import Chooser, Stored
from fedvambn_shared.errors import FedvambnError

MOST_VALUES = 250_000_000  # rows times columns
_BLOCK_VALUES = 2**24


def read_annotated(file: Any, chooser: Chooser, findings: Findings) -> Stored:
    """From an open HDF5 file: the cells' names, their annotations, and the layer `counts` or X."""
    if file.attrs.get("encoding-type") != "anndata":
        raise FedvambnError(
            f"{findings.source} is no AnnData file, or is from before anndata 0.8. Read it with a "
            "later anndata, and write it again."
        )
    obs, var = file["obs"], file["var"]
    keys = [obs.attrs["_index"], *obs.attrs["column-order"]]
    # An index without a name is stored as _index.
    notes = ["" if key == "_index" else key for key in keys]
    genes, cells = _column(var[var.attrs["_index"]]), len(_column(obs[keys[0]]))
    chosen = chooser.choose([*notes, *map(str, genes)], findings)
    wanted = [at - len(notes) for at in chosen if at >= len(notes)]
    if cells * len(wanted) > MOST_VALUES:
        raise FedvambnError(
            f"{findings.source}: {cells:,} cells times {len(wanted):,} genes exceed the limit of "
            f"{MOST_VALUES:,} values. Use fewer cells or genes."
        )
    columns = {at: _column(obs[keys[at]]) for at in chosen if at < len(notes)}
    if wanted:
        matrix = file["layers/counts" if "layers/counts" in file else "X"]
        counts = _counts(matrix, (cells, len(genes)), wanted)
        columns |= {
            len(notes) + at: pd.Series(own, copy=False)
            for at, own in zip(wanted, counts, strict=True)
        }
    if any(len(column) != cells for column in columns.values()):
        raise ValueError("its columns differ in length")
    findings.first_row = 0
    return Stored(columns, findings)


def _column(stored: Any) -> pd.Series:
    kind = stored.attrs["encoding-type"]
    if kind == "categorical":
        levels = pd.Index(_column(stored["categories"]))
        return pd.Series(pd.Categorical.from_codes(stored["codes"][:], levels))
    if kind.startswith("nullable-"):
        return _column(stored["values"]).astype(object).mask(stored["mask"][:])
    return pd.Series(stored.asstr()[:] if kind == "string-array" else stored[:])


def _counts(stored: Any, shape: tuple[int, int], wanted: list[int]) -> NDArray[Any]:
    """The wanted genes by cells. The others are held only for a block of cells at a time."""
    kind, (cells, genes) = stored.attrs["encoding-type"], shape
    if tuple(stored.shape if kind == "array" else stored.attrs["shape"]) != shape:
        raise ValueError("its counts are not cells by genes")
    counts = np.empty((len(wanted), cells), (stored if kind == "array" else stored["data"]).dtype)
    if kind == "csc_matrix":
        for own, gene in zip(counts, wanted, strict=True):
            own[:] = _lines(stored, gene, gene + 1, cells).toarray()[0]
        return counts
    step = max(_BLOCK_VALUES // genes, 1)
    for at in range(0, cells, step):
        if kind == "array":
            block = stored[at : at + step][:, wanted]
        else:
            block = _lines(stored, at, at + step, genes)[:, wanted].toarray()
        counts[:, at : at + step] = block.T
    return counts


def _lines(stored: Any, start: int, stop: int, width: int) -> Any:
    """Some rows of a CSR matrix, or some columns of a CSC matrix as rows."""
    ends = stored["indptr"][start : stop + 1]
    data, places = (stored[name][ends[0] : ends[-1]] for name in ("data", "indices"))
    lines = sparse.csr_array((data, places, ends - ends[0]), (len(ends) - 1, width))
    lines.check_format()  # SciPy would follow a damaged index out of its memory
    return lines
