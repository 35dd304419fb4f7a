"""The rule that shares a budget among the stages, from public facts and the noisy size alone."""

from dataclasses import dataclass

HEADCOUNT = 0.008


@dataclass(frozen=True)
class Shares:
    gates: float = 0.02
    marginals: tuple[float, ...] = (0.06, 0.11)
    late_marginals: float = 0.19
    moments: float = 0.5
    effects: float = 0.1
    hivae: float = 0.04
    network: float = 0.5
    rounds: int = 10
