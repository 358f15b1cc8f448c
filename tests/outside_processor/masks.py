"""Masked sums, in Python's own integers."""

import math

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from hashes import tagged
from wire import require

from expunge.v1.data_pb2 import Array, MaskedSums
from expunge.v1.statements_pb2 import MaskKey


def is_masked(spec):
    return (spec.masked or not spec.HasField("masked")) and list(spec.sites) != [spec.holder]


def integers(data, size):
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]


class Masks:
    def __init__(self, party, order):
        self.party, self.order, self.private, self.secrets = party, order, X25519PrivateKey.generate(), {}
        public = self.private.public_key().public_bytes_raw()
        self.key = party.sign(MaskKey(model=order.model.name, change_id=order.change_id, public_key=public))

    def from_every_site(self, statements, statement_type):
        """Each site's verified statement about this training, by the site's name."""
        found = {each.signer: self.party.verify(each, statement_type, "processor") for each in statements}
        ours = all(
            (s.model, s.change_id) == (self.order.model.name, self.order.change_id) for s in found.values()
        )
        everyone = sorted(each.signer for each in statements) == sorted(self.order.model.sites)
        require(ours and everyone, "LEAD_REFUSED", "There is not one statement from every site.")
        return found

    def agree(self, keys):
        for site, key in self.from_every_site(keys, MaskKey).items():
            if site != self.party.name:
                self.secrets[site] = self.private.exchange(X25519PublicKey.from_public_bytes(key.public_key))

    def mask(self, collector, number, question, sums, whole):
        size, scale = (8, 1) if whole else (16, 2.0**64)
        flat = np.concatenate([[0], *(np.ravel(sums[name]) for name in sorted(sums))])
        require(np.abs(flat).max() < 2**62 / len(self.order.model.sites), "TOO_LARGE", "A sum is too large.")
        numbers = [round(value * scale) for value in flat.tolist()]
        info = tagged("mask", self.order.model.name, self.order.change_id, collector, str(number), question)
        for site, secret in self.secrets.items():
            key = HKDF(SHA256(), length=32, salt=None, info=info).derive(secret)
            stream = (
                Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(size * len(flat)))
            )
            sign = 1 if self.party.name < site else -1
            numbers = [own + sign * mask for own, mask in zip(numbers, integers(stream, size), strict=True)]
        words = b"".join((each % 256**size).to_bytes(size, "little") for each in numbers)
        shapes = {name: Array(shape=np.shape(array)) for name, array in sums.items()}
        return MaskedSums(shapes=shapes, whole=whole, words=words)


def unmask(pieces):
    """The total of every site's whole answer."""
    size, scale = (8, 1) if pieces[0].whole else (16, 2**64)
    alike = all((p.shapes, len(p.words)) == (pieces[0].shapes, len(pieces[0].words)) for p in pieces)
    require(alike, "BAD_INPUT", "The sites' sums differ in shape.")
    half, columns = 256**size // 2, zip(*(integers(piece.words, size) for piece in pieces), strict=True)
    check, *numbers = (((sum(column) + half) % (2 * half) - half) / scale for column in columns)
    require(check == 0, "BAD_INPUT", "The masks do not cancel.")
    total, at = {}, 0
    for name in sorted(pieces[0].shapes):
        shape = tuple(pieces[0].shapes[name].shape)
        total[name], at = np.reshape(numbers[at : at + math.prod(shape)], shape), at + math.prod(shape)
    return total
