"""A copy of the auditor's log as a file: an entry a line, the line `format 2`, then the signed checkpoint."""

from collections.abc import Iterable
from dataclasses import dataclass

from expunge.errors import ExpungeError, Reason
from expunge.evidence import merkle
from expunge.evidence.checkpoints import Checkpoint

LOG = "log.txt"
"""The name of the copy in an operator's folder."""
_FORMAT = "format 2"


@dataclass(frozen=True)
class LogFile:
    """What a copy says. Nothing in it is checked until `verify` is called."""

    entries: tuple[str, ...]
    note: str = ""
    """Empty in format 1, which had only the entries."""

    @classmethod
    def parse(cls, data: bytes) -> "LogFile":
        """Read any bytes. Line ends, blank lines and spaces around a line are not part of what is signed."""
        lines = [line for raw in data.decode("utf-8-sig", "replace").splitlines() if (line := raw.strip())]
        if _FORMAT not in lines:
            return cls(tuple(lines))
        end = lines.index(_FORMAT)
        text = "".join(f"{line}\n" for line in lines[end + 1 :])
        return cls(tuple(lines[:end]), text.replace("\n— ", "\n\n— ", 1))

    def text(self) -> str:
        """The file's contents."""
        return "".join(f"{line}\n" for line in (*self.entries, _FORMAT)) + self.note

    def verify(self, auditor_keys: Iterable[bytes]) -> Checkpoint:
        """The checkpoint, if the auditor signed it and it is the root over exactly these entries."""
        if not self.note:
            raise ExpungeError(Reason.BAD_PROOF, "it has no signed checkpoint")
        checkpoint = Checkpoint.verify(self.note, auditor_keys)
        if len(self.entries) != checkpoint.size or not self.extends(checkpoint):
            raise ExpungeError(Reason.BAD_PROOF, "its entries are not those that the auditor signed")
        return checkpoint

    def extends(self, earlier: Checkpoint) -> bool:
        """Whether the entries begin with all those that the checkpoint covers."""
        leaves = (merkle.leaf_hash(entry.encode()) for entry in self.entries[: earlier.size])
        return len(self.entries) >= earlier.size and merkle.root(leaves) == earlier.root
