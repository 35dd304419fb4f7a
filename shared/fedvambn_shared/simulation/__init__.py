"""Made-up trials whose graph and effects are known.

The simulator shares no code with the model, and breaks its assumptions as clinical data does.
"""

from fedvambn_shared.simulation.invention import simulate
from fedvambn_shared.simulation.parkinsons import parkinsons_trial
from fedvambn_shared.simulation.trial import Trial, Truth

__all__ = ["Trial", "Truth", "parkinsons_trial", "simulate"]
