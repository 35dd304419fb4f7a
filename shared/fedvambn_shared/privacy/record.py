"""What a model says of its own privacy."""

from typing import NamedTuple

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


class Stage(NamedTuple):
    name: str
    rounds: int
    numbers: int
    rho: float | None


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

    def stages(self) -> list[Stage]:
        """The releases, summed by stage."""
        own: dict[str, list[Release]] = {}
        for release in self.releases:
            own.setdefault(release.stage, []).append(release)
        return [
            Stage(
                name,
                len(releases),
                sum(release.size for release in releases),
                None if self.rho is None else sum(release.rho or 0.0 for release in releases),
            )
            for name, releases in own.items()
        ]
