"""The largest study that is accepted."""

FILE_BYTES = 4_000_000
MODULES = 200
VARIABLES = 2_000
VISITS = 100
LEVELS = 250
COLUMNS = 6_000  # the model's dimensions; a fit's memory grows with their square
BLOCKS = 1_500  # modules, counted once at each of their visits
VISITS_AT_ANY_DAY = 511  # of one patient
CELLS_OF_A_PATIENT = 2**17 - 1
GENES = 10_000
LOADINGS = 500_000  # genes times batches and latents
EFFECTS = 500
ENDPOINTS = 10
EDGES = 2_000
TEXT = 500  # characters in a name, level, label or unit
MISTAKES = 50  # reported at once
DECIMALS = 12
DIGITS = 15  # in a number with all its decimals, so that a float holds it exactly
