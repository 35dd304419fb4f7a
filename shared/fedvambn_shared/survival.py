"""Time-to-event endpoints: a time, and whether follow-up then ended with the event."""

import numpy as np

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study import Study
from fedvambn_shared.study.schema import Endpoint


def happened(study: Study, endpoint: Endpoint, levels: Reals) -> Reals:
    """1 for an event, 0 for a censored time and NaN for a blank, from the event's column."""
    known = study.variables[endpoint.event].levels
    events = [known.index(level) for level in endpoint.events or known[-1:]]
    return np.where(np.isnan(levels), np.nan, np.isin(levels, events))


def end_at_death(cohort: Cohort) -> Cohort:
    """Without the visits that fall after a fatal event. The first visit always stays."""
    study = cohort.study
    for endpoint in study.endpoints.values():
        if not (endpoint.fatal and study.visits):
            continue
        time, event = (cohort.values[:, study.position(c)] for c in (endpoint.time, endpoint.event))
        death = np.where(happened(study, endpoint, event) == 1, time, np.inf)
        late = np.array([-np.inf, *endpoint.visit_times[1:]]) > death[:, None]
        at = [study.visits.index(column.visit or study.visits[0]) for column in study.columns]
        attended = cohort.attended & ~late
        attended[:, 0] |= ~attended.any(1)
        cohort = Cohort(study, np.where(late[:, at], np.nan, cohort.values), attended)
    return cohort
