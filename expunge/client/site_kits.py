"""What a site gives a subject's device: the encoded records that it committed to, and their salt."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from expunge.errors import InputError
from expunge.evidence.dsse import Base64
from expunge.v1 import Opening, Records
from expunge.vocabulary import check_id


class SiteKit(BaseModel):
    """It opens one part of a subject's commitment. It has no key, so it cannot act for them."""

    format: Literal[1] = 1
    site: str
    pseudonym: str
    salt: Base64
    steps: Base64
    labels: list[str]

    @staticmethod
    def path(folder: Path, pseudonym: str) -> Path:
        """Where a site's folder of kits has this subject's."""
        return folder / f"{check_id(pseudonym, 'pseudonym')}.json"

    @classmethod
    def of(cls, site: str, opening: Opening) -> Self:
        """The kit for an opening that this site made."""
        steps, labels = opening.records.steps, list(opening.records.labels)
        return cls(site=site, pseudonym=opening.pseudonym, salt=opening.salt, steps=steps, labels=labels)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises `InputError` if the file is not a site's kit."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is not a kit from a site") from None

    @property
    def opening(self) -> Opening:
        """`merge_parts` makes one opening of a subject's several."""
        records = Records(steps=self.steps, labels=self.labels)
        return Opening(pseudonym=self.pseudonym, salt=self.salt, records=records)
