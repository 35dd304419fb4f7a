"""What a model says of its own privacy."""

from pydantic import BaseModel, ConfigDict, Field


class Release(BaseModel):
    """One round. `sigma` is the standard deviation of the noise in each entry of its sum."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    stage: str
    kind: str
    rho: float | None
    clip: float
    size: int
    sigma: float


class PrivacyRecord(BaseModel):
    """Epsilon, delta and rho are the plan's, and are None without privacy."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epsilon: float | None
    delta: float | None
    rho: float | None
    plan: str
    sites: tuple[str, ...] = Field(fail_fast=True)
    colluders: int
    releases: tuple[Release, ...] = Field(fail_fast=True)
