"""From an agreed plan to a model, the same on one machine and between hospitals."""

from fedvambn_server.learning import learn
from fedvambn_server.protocol.exchange import Exchange
from fedvambn_server.protocol.rounds import Journal, Rounds
from fedvambn_shared.model import Model
from fedvambn_shared.privacy.plan import Plan
from fedvambn_shared.progress import Progress


def fit_model(
    exchange: Exchange,
    plan: Plan,
    progress: Progress,
    journal: Journal | None = None,
) -> Model:
    rounds = Rounds(exchange, plan, journal)
    # This seeds the coordinator's own draws, so that a restart asks the same again. It is public,
    # and has no part in the sites' noise.
    seed = int(plan.terms.id[:8], 16)
    learned = learn(plan.terms.study, rounds, seed, progress)
    return Model(
        study=plan.terms.study,
        privacy=rounds.record(),
        released=tuple(rounds.released),
        generator=learned.generator,
        patients=learned.patients,
        readings=learned.readings.arrays(),
        course=learned.course,
        expression=learned.expression,
    )
