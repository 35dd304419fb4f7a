"""Fitting a model to sites whose data are all on this machine."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

from fedvambn.federation import fit_locally
from fedvambn.inputs import Data, StudyLike, as_study, labelled, protect_inputs, site_cohorts
from fedvambn.model import Model
from fedvambn_client.reading import ReadOptions
from fedvambn_server.forecast import forecast
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.progress import Notify, Progress, unwatched


def fit(
    study: StudyLike,
    data: Data,
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    no_privacy: bool = False,
    split_by: str | None = None,
    out: Path | str | None = None,
    progress: Progress = unwatched,
    notify: Notify = warnings.warn,
    **options: Unpack[ReadOptions],
) -> Model:
    """Fit one model across sites. Repeated fits on the same patients add up their privacy loss.

    `data` is a DataFrame, path or `join`, or a list or dict of them, one for each site. With
    `split_by`, each value of that column is a site. Site labels count as public.

    `out` is checked before anything is spent, and then receives the model. `progress` gets the
    stage and the share of the fit that is done. `notify` gets notes on the data, which may quote
    patients' values. `options` say how to read the data.
    """
    if (epsilon is None) != no_privacy:
        raise FedvambnError(
            "Give either --epsilon, such as --epsilon 1, or --no-privacy (in Python, epsilon=1 or "
            "no_privacy=True). There is no default: how much privacy to spend is your decision."
        )
    if epsilon is not None:
        Budget.of(epsilon, delta)
    sources = labelled(data)
    if out is not None:
        protect_inputs(out, [study, *sources.values()], options)
    study = as_study(study)
    with nullcontext() if out is None else atomic_path(Path(out)) as part:
        progress("reading", 0.0)
        cohorts = site_cohorts(study, sources, split_by, notify, **options)
        if epsilon is not None:
            patients = max(sum(map(len, cohorts.values())), 1)
            if warning := forecast(study, patients, len(cohorts), epsilon, delta).warning():
                notify(warning)
        model = Model(fit_locally(study, cohorts, epsilon, delta, progress))
        if part is not None:
            model.save(part)
    return model
