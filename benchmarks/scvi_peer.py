"""scvi-tools' codes for `cells.py`. It needs scvi-tools, and nothing of fedvambn.

python benchmarks/scvi_peer.py FOLDER_OF_SCRNA_MIXOLOGY CODES.npy
"""

import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scvi

folder, out = Path(sys.argv[1]), sys.argv[2]
counts = pd.read_csv(folder / "counts.csv.gz", index_col="cell")
data = anndata.AnnData(
    counts.astype("float32"), pd.read_csv(folder / "cells.csv", index_col="cell")
)
scvi.settings.seed = 0
scvi.model.SCVI.setup_anndata(data, batch_key="protocol")
model = scvi.model.SCVI(data)
model.train(enable_progress_bar=False, logger=False)
np.save(out, model.get_latent_representation())
