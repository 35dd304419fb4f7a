"""The audit of the installed code: how large an epsilon can attacks prove?"""

from functools import partial
from itertools import count

import pandas as pd
from threadpoolctl import threadpool_limits

from fedvambn.auditing.attacks import Coalition
from fedvambn.auditing.bounds import bound_by_counts, bound_by_shift
from fedvambn.inputs import StudyLike, as_study
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import MAX_SITES, Budget
from fedvambn_shared.progress import Progress, unwatched

TRIALS = (20, 20_000)

_SMALL_STUDY = {
    "name": "audit",
    "patient": "patient",
    "visit": "visit",
    "visits": ["first", "second"],
    "modules": {
        "health": {
            "role": "outcome",
            "visits": ["first", "second"],
            "variables": {
                "score": {"type": "real", "range": [0, 100]},
                "grade": {"type": "ordinal", "levels": ["low", "middle", "high"]},
            },
        }
    },
}


def audit(
    study: StudyLike | None = None,
    *,
    epsilon: float,
    delta: float = 1e-5,
    sites: int = 3,
    trials: int = 200,
    confidence: float = 0.95,
    progress: Progress = unwatched,
) -> pd.DataFrame:
    """Attack the installed code as the coordinator and one site could. No real patient is used.

    There is one row for each attack, which runs `trials` plans. `lower_bound` is an epsilon that
    the code spends at least, and the bounds hold together at `confidence`. One above `epsilon`
    refutes the claim; ones below it do not prove it. The replayed requests are those of a fit of
    `study`, or of a small study of two variables.
    """
    budget = Budget.of(epsilon, delta)
    sizes = ("sites", sites, 2, MAX_SITES), ("trials", trials, *TRIALS)
    if problems := [
        f"Cannot audit with {name}={value}. Give {least:g} to {most:g}."
        for name, value, least, most in (*sizes, ("confidence", confidence, 0.5, 0.999999))
        if not least <= value <= most
    ]:
        raise FedvambnError(*problems)
    coalition, risk, done = Coalition(budget, sites), (1 - confidence) / 2, count(1)

    def tick(stage: str) -> None:
        progress(stage, next(done) / (2 * trials))

    with threadpool_limits(1):
        study = as_study(_SMALL_STUDY if study is None else study)
        present, absent, copies = coalition.replay(study, trials, partial(tick, "replayed"))
        replayed = bound_by_shift(present, absent, copies, delta, risk)
        planted, left_out = coalition.craft(trials, partial(tick, "crafted"))
        crafted = bound_by_counts(planted, left_out, delta, risk)
    return pd.DataFrame(
        {
            "attack": ["replayed requests", "crafted request"],
            "guesses": [len(present) + len(absent), len(planted) + len(left_out)],
            "assumes": ["Gaussian noise", "independent guesses"],
            "lower_bound": [replayed, crafted],
            "confidence": confidence,
            "epsilon": epsilon,
            "refuted": [replayed > epsilon, crafted > epsilon],
        }
    )
