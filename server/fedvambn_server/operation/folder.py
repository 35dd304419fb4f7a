"""The coordinator's folder: its settings and keys, the enrolled sites, and its plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field, IPvAnyAddress, model_validator

from fedvambn_server.operation.certificates import Authority, check_given, read_current
from fedvambn_shared.deployment.cards import (
    Address,
    CoordinatorCard,
    Name,
    Proposal,
    SiteCard,
    read_cards,
)
from fedvambn_shared.deployment.documents import Document, new_folder, read_file, write_file
from fedvambn_shared.deployment.keys import read_key, write_key
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Budget, Terms, public_identity
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study
from fedvambn_shared.study.rows import refuse_lone_cells

Port = Annotated[int, Field(ge=1, le=65535)]


class Settings(Document):
    what = "a coordinator's settings"
    remedy = "Mend it, or restore that one file from a backup."

    name: Name
    address: Address  # as the sites dial it
    catalogue: Address  # as researchers dial it
    listen: IPvAnyAddress | None = (
        None  # otherwise on every interface, or on loopback if dialled so
    )
    port: Port | None = None  # where a firewall or container maps the addresses' ports to others
    catalogue_port: Port | None = None
    certificate: str | None = None  # otherwise the coordinator's own authority issues one
    key: str | None = None
    caddy: str | None = None

    @model_validator(mode="after")
    def _certificate_with_key(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give a certificate together with its key")
        return self


@dataclass(frozen=True)
class PlanFolder:
    path: Path
    terms: Terms

    @property
    def model(self) -> Path:
        return self.path / "model.vambn"

    @property
    def proposal(self) -> Path:
        return self.path / "proposal.plan"


@dataclass(frozen=True)
class CoordinatorFolder:
    path: Path
    settings: Settings

    @classmethod
    def open(cls, path: Path | str) -> Self:
        if not (settings := Path(path) / "coordinator.toml").exists():
            raise FedvambnError(
                f"There is no coordinator in {Path(path).absolute()}. Name its folder with --dir "
                "or FEDVAMBN_COORDINATOR. If you have none yet, run `fedvambn coordinator init`."
            )
        return cls(Path(path), Settings.read(settings))

    @classmethod
    def create(cls, path: Path, settings: Settings, ca: Path | None) -> Self:
        """`ca` is the issuer of a given certificate, where that is not a public authority."""
        if (path / "coordinator.toml").exists():
            raise FedvambnError(
                f"{path} is a coordinator already, and keys are never replaced. To change a "
                "setting, edit its coordinator.toml. For another coordinator, name a new folder."
            )
        authority = None
        if settings.certificate and settings.key:
            check_given(Path(settings.certificate), Path(settings.key), host_of(settings.address))
            pem = read_file(ca).decode(errors="replace") if ca else None
        elif ca:
            raise FedvambnError("--ca names the issuer of a --certificate. Give both, or neither.")
        else:
            authority = Authority.create()
            pem = authority.pem
        identity = Ed25519PrivateKey.generate()
        card = CoordinatorCard.checked(
            name=settings.name, identity=public_identity(identity), address=settings.address, ca=pem
        )
        new_folder(path)
        write_key(path / "identity.key", identity)
        if authority:
            write_key(path / "ca.key", authority.key)
            write_file(path / "ca.pem", authority.pem.encode())
        card.write(path / "coordinator.card")
        settings.write(path / "coordinator.toml")
        return cls(path, settings)

    @cached_property
    def card(self) -> CoordinatorCard:
        return CoordinatorCard.read(self.path / "coordinator.card")

    @cached_property
    def identity(self) -> Ed25519PrivateKey:
        return read_key(self.path / "identity.key", Ed25519PrivateKey)  # type: ignore[type-abstract]

    @property
    def catalogue(self) -> Path:
        return self.path / "catalogue"

    def certify(self, address: str, stem: Path) -> None:
        """Puts a certificate for the address, and its key, at `stem` with .pem and .key."""
        if self.settings.certificate and self.settings.key:
            certificate, key = self.path / self.settings.certificate, self.path / self.settings.key
            check_given(certificate, key, host_of(address))
            stem.with_suffix(".pem").symlink_to(certificate.absolute())
            stem.with_suffix(".key").symlink_to(key.absolute())
            return
        remedy = "Name a certificate and key in coordinator.toml, and send the sites its issuer."
        own = read_key(self.path / "ca.key", ec.EllipticCurvePrivateKey)  # type: ignore[type-abstract]
        Authority(own, read_current(self.path / "ca.pem", remedy)).issue(host_of(address), stem)

    def enrolled(self) -> list[SiteCard]:
        return read_cards(self.path / "sites")

    def enrol(self, card: SiteCard) -> None:
        card.file_in(self.path / "sites")

    def propose(
        self, study: Study, budget: Budget, sites: Sequence[str], colluders: int
    ) -> PlanFolder:
        """With these enrolled sites, or with all of them if none is named."""
        refuse_lone_cells(study)
        enrolled = {card.name: card.identity for card in self.enrolled()}
        if not enrolled:
            raise FedvambnError("No site is enrolled. Run `fedvambn coordinator enrol CARD` first.")
        if problems := [
            f"No site {quoted(name)} is enrolled. {suggestion(name, enrolled)}"
            for name in sites
            if name not in enrolled
        ]:
            raise FedvambnError(*problems)
        chosen = {name: enrolled[name] for name in sites or enrolled}
        if not 1 <= colluders <= (most := max(len(chosen) - 1, 1)):
            raise FedvambnError(f"With {len(chosen)} sites, give --colluders from 1 to {most}.")
        terms = Terms.draw_up(study, budget, chosen, colluders)
        plan = PlanFolder(self.path / "plans" / f"{len(self.plans()) + 1:04}-{terms.id[:8]}", terms)
        Proposal.sign(self.identity, terms).write(plan.proposal)
        return plan

    def plans(self) -> list[PlanFolder]:
        """Oldest first."""
        files = sorted(self.path.glob("plans/*/proposal.plan"))
        return [PlanFolder(file.parent, Proposal.read(file).terms) for file in files]

    def plan(self, start_of_id: str | None) -> PlanFolder:
        """Without an id, the latest."""
        if not (plans := self.plans()):
            raise FedvambnError("There is no plan yet. Run `fedvambn coordinator propose` first.")
        if start_of_id is None:
            return plans[-1]
        chosen = [plan for plan in plans if plan.terms.id.startswith(start_of_id)]
        if len(chosen) != 1:
            listed = ", ".join(f"{plan.terms.id[:8]} ({plan.terms.study.name})" for plan in plans)
            raise FedvambnError(f"{quoted(start_of_id)} names no one plan. Choose from {listed}.")
        return chosen[0]


def host_of(address: str) -> str:
    return urlsplit(address).hostname or ""
