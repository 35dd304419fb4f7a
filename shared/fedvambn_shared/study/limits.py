"""The largest study that is accepted."""

FILE_BYTES = 4_000_000
MODULES = 200
VARIABLES = 2_000
VISITS = 100
LEVELS = 250
COLUMNS = 6_000  # the model's dimensions; a fit's memory grows with their square
BLOCKS = 1_500  # modules, counted once at each of their visits
EFFECTS = 500
ENDPOINTS = 10
EDGES = 2_000
TEXT = 500  # characters in a name, level, label or unit
MISTAKES = 50  # reported at once
DECIMALS = 12
DIGITS = 15  # in a number with all its decimals, so that a float holds it exactly
