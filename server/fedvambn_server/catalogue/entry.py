"""What the catalogue says of one model. All of it is public, or was released with noise."""

from datetime import date

from pydantic import Field

from fedvambn_shared.deployment.documents import Document
from fedvambn_shared.deployment.seal import MODEL_FILE, Seal
from fedvambn_shared.privacy.record import PrivacyRecord
from fedvambn_shared.study import Study


class Entry(Document):
    what = "an entry of the catalogue"
    remedy = "Delete its folder, and publish the model again."

    title: str = Field(max_length=500)
    cite: str | None = Field(max_length=2000)
    publisher: str
    published: date
    address: str  # of its page
    patients: int
    study: Study
    privacy: PrivacyRecord
    seal: Seal

    @property
    def link(self) -> str:
        """Loads this very file or nothing."""
        return f"{self.address}{MODEL_FILE}#sha256={self.seal.sha256}"

    @property
    def citation(self) -> str:
        work = self.cite or f"{self.publisher} ({self.published.year}). {self.title}"
        return f"{work.rstrip('. ')}. fedvambn model, {self.link}"
