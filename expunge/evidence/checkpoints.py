"""The log's checkpoints, as C2SP signed notes."""

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.errors import ExpungeError, Reason
from expunge.evidence.signing import is_valid

_ED25519 = b"\x01"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_SIGNATURE_LINE = re.compile(rf"— ([^\s+]+) ({_BASE64})")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n((?:[^\n]+\n)*)")
_TIME = re.compile(r"^time ([0-9]{1,11})$", re.MULTILINE)


def key_id(name: str, public_key: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\n" + _ED25519 + public_key).digest()[:4]


def sign_note(text: str, name: str, key: Ed25519PrivateKey) -> str:
    signature = key_id(name, key.public_key().public_bytes_raw()) + key.sign(text.encode())
    return f"{text}\n— {name} {base64.b64encode(signature).decode()}\n"


def split_note(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    """A note's text, and the name and bytes of each signature."""
    text, _, block = note.rpartition("\n\n")
    lines = [_SIGNATURE_LINE.fullmatch(line) for line in block.removesuffix("\n").split("\n")]
    if not (text and block.endswith("\n") and all(lines)) or re.search("[\0-\t\v-\x1f\ud800-\udfff]", note):
        raise ExpungeError(Reason.BAD_PROOF, "the checkpoint is not a signed note")
    return text + "\n", [(line[1], base64.b64decode(line[2])) for line in lines if line]


def open_note(note: str, name: str, public_keys: Iterable[bytes]) -> str:
    """The text of a note that one of these keys signed. Other signatures are passed over."""
    text, signatures = split_note(note)
    checks = [
        is_valid(key, signature[4:], text.encode())
        for key in public_keys
        for signer, signature in signatures
        if signer == name and signature[:4] == key_id(name, key)
    ]
    if not checks or not all(checks):
        raise ExpungeError(Reason.BAD_SIGNATURE, "the checkpoint is not signed by the trusted key")
    return text


def log_origin(authority_key: bytes, auditor: str) -> str:
    """A log's own name, from the deployment's authority and its auditor's name. No rotation changes them."""
    return f"expunge.log/{hashlib.sha256(authority_key + auditor.encode()).hexdigest()[:32]}"


@dataclass(frozen=True)
class Checkpoint:
    """What an auditor says of its log. Compare two by size and root: the rest is the auditor's to choose."""

    origin: str
    size: int
    root: bytes
    time: int | None = None
    """When the log stood so, in Unix seconds of real time. Format 1 had no date."""

    @classmethod
    def parse(cls, text: str) -> "Checkpoint":
        """Read a note's text. An extension line that is not a date is passed over."""
        if not (match := _CHECKPOINT.fullmatch(text)):
            raise ExpungeError(Reason.BAD_PROOF, "the note is not a checkpoint")
        dated = _TIME.search(match[4])
        return cls(match[1], int(match[2]), base64.b64decode(match[3]), int(dated[1]) if dated else None)

    @classmethod
    def peek(cls, note: str) -> "Checkpoint":
        """The checkpoint in a signed note, with its signature unchecked."""
        return cls.parse(split_note(note)[0])

    @classmethod
    def verify(cls, note: str, public_keys: Iterable[bytes]) -> "Checkpoint":
        """The checkpoint in a note that one of these keys signed, with the origin as the key's name.

        An auditor has one log, so all that its keys sign is held against that log, whatever the origin.
        """
        return cls.parse(open_note(note, note.partition("\n")[0], public_keys))

    def sign(self, key: Ed25519PrivateKey) -> str:
        """The checkpoint as a signed note."""
        text = f"{self.origin}\n{self.size}\n{base64.b64encode(self.root).decode()}\n"
        return sign_note(text if self.time is None else f"{text}time {self.time}\n", self.origin, key)
