"""What to expect from a fit, before any budget is spent."""

from dataclasses import asdict
from typing import Any

from fedvambn.inputs import StudyLike, as_study
from fedvambn_server import forecast as expected


def forecast(
    study: StudyLike, *, patients: int, sites: int, epsilon: float, delta: float = 1e-5
) -> dict[str, Any]:
    """The errors to expect, overall and by module, and what would help. It reads no data."""
    found = expected.forecast(as_study(study), patients, sites, epsilon, delta)
    return asdict(found.overall) | {
        "effect": found.effect,
        "noise_dominates": found.overall.drowned,
        "modules": [
            {"module": name} | asdict(errors) | {"drowned": errors.drowned}
            for name, errors in found.modules.items()
        ],
        "advice": list(found.advice),
    }
