"""Run by gan.py in an environment that has ctgan, which need not have fedvambn.

python ctgan_peer.py TABLE.csv OUT.csv PATIENTS BATCH EPOCHS

Columns whose names start with "level" are discrete, and no cell may be blank.
"""

import sys

import pandas as pd
from ctgan import CTGAN

table, out, patients, batch, epochs = sys.argv[1:]
real = pd.read_csv(table)
gan = CTGAN(batch_size=int(batch), epochs=int(epochs))
gan.set_random_state(0)
gan.fit(real, [name for name in real if name.startswith("level")])
gan.sample(int(patients)).to_csv(out, index=False)
