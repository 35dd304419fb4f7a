"""A site's folder: its settings, its keys, and the cards of the sites that it has confirmed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from fedvambn_client.operation.records import DurableLedger
from fedvambn_shared.deployment.cards import (
    Address,
    CoordinatorCard,
    Name,
    SiteCard,
    read_cards,
)
from fedvambn_shared.deployment.documents import Document, new_folder, read_file, write_file
from fedvambn_shared.deployment.keys import read_key, write_key
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Budget, Frozen, Hex32, public_identity


class Cap(Frozen):
    epsilon: float
    delta: float


class Coordinator(Frozen):
    name: Name
    address: Address
    identity: Hex32
    ca: str | None = None  # a file; without it, the system's authorities


class Settings(Document):
    what = "a site's settings"
    remedy = "Mend it, or restore that one file from a backup."

    cohort: Name
    data: str
    cap: Cap
    coordinator: Coordinator
    mapping: dict[str, Any] | None = None  # checked against each plan's study, by the reader


@dataclass(frozen=True)
class SiteFolder:
    path: Path
    settings: Settings

    @classmethod
    def open(cls, path: Path | str) -> Self:
        if not (settings := Path(path) / "site.toml").exists():
            raise FedvambnError(
                f"There is no site in {Path(path).absolute()}. Name its folder with --dir or "
                "FEDVAMBN_SITE. If you have none yet, run `fedvambn site init`."
            )
        return cls(Path(path), Settings.read(settings))

    @classmethod
    def create(
        cls, path: Path, name: str, cohort: str, cap: Budget, data: Path, card: CoordinatorCard
    ) -> Self:
        if (path / "site.toml").exists():
            raise FedvambnError(
                f"{path} is a site already, and keys are never replaced. To change its cap or data "
                "file, edit its site.toml. Make another site only for another cohort: its ledger "
                "would not know what these patients have spent."
            )
        identity, node_key = Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256R1())
        point = node_key.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint)
        own = SiteCard.checked(name=name, identity=public_identity(identity), node_key=point.hex())
        ca = "coordinator-ca.pem" if card.ca else None
        settings = Settings.checked(
            cohort=cohort,
            data=str(data.absolute()),
            cap=Cap(epsilon=cap.epsilon, delta=cap.delta),
            coordinator=Coordinator(
                name=card.name, address=card.address, identity=card.identity, ca=ca
            ),
        )
        new_folder(path)
        write_key(path / "identity.key", identity)
        write_key(path / "node.key", node_key)
        own.write(path / "site.card")
        if ca and card.ca:
            write_file(path / ca, card.ca.encode())
        DurableLedger.create(path)
        settings.write(path / "site.toml")
        return cls(path, settings)

    @cached_property
    def card(self) -> SiteCard:
        return SiteCard.read(self.path / "site.card")

    @cached_property
    def identity(self) -> Ed25519PrivateKey:
        return read_key(self.path / "identity.key", Ed25519PrivateKey)  # type: ignore[type-abstract]

    @cached_property
    def node_key(self) -> ec.EllipticCurvePrivateKey:
        return read_key(self.path / "node.key", ec.EllipticCurvePrivateKey)  # type: ignore[type-abstract]

    @property
    def cap(self) -> Budget:
        try:
            return Budget.of(self.settings.cap.epsilon, self.settings.cap.delta)
        except FedvambnError as error:
            raise FedvambnError(f"{self.path / 'site.toml'}, [cap]: {error}") from error

    @property
    def ca(self) -> str | None:
        name = self.settings.coordinator.ca
        return None if name is None else read_file(self.path / name).decode(errors="replace")

    def ledger(self) -> DurableLedger:
        return DurableLedger(self.path, self.cap)

    def confirmed(self) -> list[SiteCard]:
        return read_cards(self.path / "confirmed")

    def confirm(self, card: SiteCard) -> None:
        card.file_in(self.path / "confirmed")
