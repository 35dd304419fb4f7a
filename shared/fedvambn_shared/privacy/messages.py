"""Everything that coordinator and site can say to each other.

| Action | The coordinator sends | The site replies                        |
|--------|-----------------------|-----------------------------------------|
| offer  | `Terms`               | its `Offer`                             |
| start  | the `Plan`            | nothing                                 |
| sum    | a `Request`           | masked integers, 8 bytes for each entry |
| finish | `Terms`               | nothing                                 |

In place of any reply a site may name a `Refusal`. It has no way to send text of its own.
"""

from enum import StrEnum

from pydantic import Field

from fedvambn_shared.privacy.plan import Frozen, PlanId
from fedvambn_shared.statistics import Statistic

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_ENTRIES = 2**20
MAX_PLAN_ENTRIES = 2**26  # over all rounds, since the ledger keeps every reply
MAX_ROUNDS = 10_000
# With less, the noise would not fit into 64 bits, and noise that is cut off hides nothing.
MIN_RHO = 1e-15


class Action(StrEnum):
    OFFER = "offer"
    START = "start"
    SUM = "sum"
    FINISH = "finish"


class Request(Frozen):
    """One round: the sum of `statistic` over all patients, each clipped to the length `clip`."""

    plan: PlanId
    round: int = Field(ge=1, le=MAX_ROUNDS)
    stage: str = Field(pattern=r"^\w[\w -]{0,39}$")
    rho: float | None = Field(ge=MIN_RHO)
    clip: float = Field(ge=1e-30, le=1e30)
    statistic: Statistic


class Refusal(StrEnum):
    """Why a site gives no reply. None of these depends on its patients."""

    NOT_APPROVED = "has not approved this plan"
    ALTERED = "approved a plan with this id, but with other terms or keys"
    NOT_STARTED = "was asked for a sum before it was given the plan's keys"
    ENDED = "has ended this plan: it finished, was withdrawn, or the site's ledger was restored"
    OVERSPENT = "refuses to spend more than the plan's budget"
    ROUND_TAKEN = "has already answered another request for this round"
    ROUND_SKIPPED = "has no record of the round before this one"
    MALFORMED = "cannot read the request, or finds that it does not fit the study"
    TOO_LARGE = "refuses a request that is past its limits on size or work"
    VERSION = "runs another version of fedvambn; install the same on both sides"
    STORAGE = "cannot write its ledger: its disk is full or failing"
    FAULT = "has a fault of its own, which its operator can read in its log"


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal.value)
        self.refusal = refusal
