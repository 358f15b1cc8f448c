"""What can be read from the messages that `recorder.py` wrote down. It assumes nothing of their fields."""

import base64
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from expunge import v1 as pb
from expunge.errors import ExpungeError
from expunge.evidence import envelopes, escrow

BULK = {
    method.name
    for module in (pb.auditor_pb2, pb.controller_pb2, pb.processor_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.client_streaming
}
# So large a share of an array's values in one message is no accident.
ENOUGH = 0.2


@dataclass(frozen=True)
class Message:
    side: str
    method: str
    data: bytes
    headers: bytes


def messages_in(path):
    """Each request and reply, with its chunks joined."""
    calls = defaultdict(lambda: {"frame": [], "headers": []})
    for line in map(json.loads, path.read_text().split("\n")[:-1]):
        data = bytes.fromhex(line["data"])
        if line["part"] == "frame" and line["method"] in BULK:
            data = pb.Chunk.FromString(data).data
        calls[line["call"], line["side"], line["method"]][line["part"]].append(data)
    return [
        Message(side, method, b"".join(parts["frame"]), b"".join(parts["headers"]))
        for (_, side, method), parts in calls.items()
    ]


def nested(data):
    """The strings of a protobuf message, as a list, and then those of each string that is one too."""
    with suppress(DecodeError):
        strings = [each.data for each in UnknownFieldSet(Empty.FromString(data)) if each.wire_type == 2]
        yield strings
        for string in strings:
            yield from nested(string)


def opened(data, recipient, key, models):
    """Whatever this key decrypts, as escrow or under any context that stands beside a pseudonym."""
    for strings in nested(data):
        texts = [string.decode() for string in strings if re.fullmatch(rb"[\w-]+", string)]
        pseudonyms = [text for text in texts if re.fullmatch("[0-9a-f]{32}", text)]
        ciphertexts = [string for string in strings if len(string) > 80]
        tried = product(ciphertexts, pseudonyms, [envelopes.ESCROW, *texts], [envelopes.ANY_MODEL, *models])
        for ciphertext, pseudonym, context, model in tried:
            envelope = pb.Envelope(pseudonym=pseudonym, context=context, ciphertext=ciphertext)
            with suppress(ExpungeError):
                opening = envelopes.decrypt(envelope, model=model, recipient=recipient, private_key=key)
                yield opening.SerializeToString()
        for string, ciphertext, pseudonym in product(ciphertexts, ciphertexts, pseudonyms):
            with suppress(ExpungeError, DecodeError):
                part = escrow.EscrowedPart(pb.WrappedKey.FromString(string), ciphertext)
                yield escrow.decrypt(escrow.envelope_of(pseudonym, [part]), key).SerializeToString()


def spelt_out(data):
    """Whatever is written in hexadecimal or in base64, decoded."""
    for run in re.findall(rb"(?:[0-9a-f]{2}){16,}", data):
        yield bytes.fromhex(run.decode())
    for run in re.findall(rb"[A-Za-z0-9+/]{20,}", data):
        yield from (base64.b64decode(run[start:] + b"A" * (-len(run[start:]) % 4)) for start in range(4))


def numbers_in(data):
    """The size of each number that starts at any byte: as a double, as one word, and as two."""
    found = [np.zeros(1)]
    for start in range(min(8, len(data))):
        words = np.frombuffer(data, "<i8", (len(data) - start) // 8, start)
        low, high = words[:-1], words[1:].astype(float)
        found += [words.view("<f8"), words.astype(float), high + (low < 0) + low * 2.0**-64]
    numbers = np.concatenate(found)
    return np.unique(np.abs(numbers[np.isfinite(numbers)]))


@dataclass
class Secrets:
    """What is looked for. Each is known by what it is, and whose."""

    classes: tuple[str, ...]
    strings: dict[bytes, tuple[str, str]] = field(default_factory=dict)
    arrays: list[tuple[tuple[str, str], np.ndarray]] = field(default_factory=list)

    def add_strings(self, what, whose, *strings):
        self.strings |= dict.fromkeys(strings, (what, whose))

    def add_array(self, what, whose, array):
        """It is found in any order, and with either sign."""
        self.arrays.append(((what, whose), np.unique(np.abs(array[array != 0]))))

    def found_in(self, data):
        data = b"\0".join([data, *spelt_out(data)])
        found, numbers = {name for string, name in self.strings.items() if string in data}, numbers_in(data)
        for name, values in self.arrays:
            low, high = (np.searchsorted(numbers, values * (1 + margin)) for margin in (-1e-10, 1e-10))
            if np.count_nonzero(high - low) >= ENOUGH * len(values):
                found.add(name)
        # A list of the classes names each once. One label, or the labels of a site, do not.
        if len({data.count(name.encode()) for name in self.classes}) > 1:
            found.add(("labels", "anyone"))
        return found
