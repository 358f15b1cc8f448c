"""Takes notices, and watches that the auditor's log only grows."""

from base64 import b64decode
from contextlib import suppress
from hashlib import sha256
from threading import Lock

from hashes import extends
from party import signed_by
from wire import RefusedError, require

from expunge.v1.auditor_pb2 import CheckpointRequest
from expunge.v1.data_pb2 import Empty
from expunge.v1.processor_pb2 import LogState
from expunge.v1.statements_pb2 import Notice


def read_note(note, keys):
    """The size and root in a C2SP checkpoint that one of the keys signed."""
    text, _, signatures = note.partition("\n\n")
    origin = text.partition("\n")[0]
    prefix = f"— {origin} "
    stamps = [b64decode(line[len(prefix) :]) for line in signatures.split("\n") if line.startswith(prefix)]
    good = any(
        stamp[:4] == sha256(origin.encode() + b"\n\1" + key).digest()[:4]
        and signed_by(key, stamp[4:], text.encode() + b"\n")
        for stamp in stamps
        for key in keys
    )
    require(good, "BAD_SIGNATURE", "The auditor did not sign this checkpoint.")
    size, root = text.split("\n")[1:3]
    return int(size), b64decode(root)


class Witness:
    def __init__(self, party):
        self.party = party
        self.lock = Lock()
        self.size, self.root = 0, b""
        self.honest = True

    def notify(self, request, caller):
        for notice in request.notices:
            self.party.verify(notice, Notice, "controller")
        with suppress(RefusedError):  # A rewritten log is remembered, for `CheckLog` to report.
            self.check_log(Empty(), caller)
        return Empty()

    def check_log(self, _request, _caller):
        party = self.party
        with self.lock:
            require(self.honest, "LOG_REWRITTEN", "The log was rewritten.")
            latest = party.call(party.auditor, "GetCheckpoint", CheckpointRequest(known_size=self.size))
            size, root = read_note(latest.note, party.keys_of(party.auditor))
            self.honest = extends(self.size, self.root, size, root, latest.consistency)
            require(self.honest, "LOG_REWRITTEN", "The log does not extend the checkpoint that was kept.")
            self.size, self.root = size, root
            return LogState(size=size, checkpoint=latest.note)
