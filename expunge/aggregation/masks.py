"""Pairwise masks. Each pair of sites derives a stream of words, which one adds and the other subtracts.

A stream is bound to the training, the collector, the round and the question that the sites were asked. So
the masks cancel only in the total of every site's answer to the same question.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from expunge import limits
from expunge.aggregation import words
from expunge.arrays import Arrays
from expunge.errors import ExpungeError, InputError, Reason
from expunge.evidence.commitments import tagged_hash
from expunge.evidence.signing import Keyring, Signer
from expunge.v1 import Array, MaskedSums, MaskKey, Order, Signed
from expunge.vocabulary import Role

# Numbers masked at once, which keeps the work in the processor's cache.
_BATCH = 1 << 15
_AES_BLOCK = 16
MOST_NUMBERS = limits.STREAM_BYTES // 8


@dataclass(frozen=True)
class Share:
    """One site's sums under its masks: a zero, and then the arrays end to end in the order of their names.

    The zero lets the collector see whether the masks have cancelled.
    """

    sums: Arrays
    whole: bool
    streams: tuple[tuple[bytes, bool], ...]
    """For each other site, the key of the pair's stream and whether this site adds it."""

    def piece(self, first: int = 0, count: int = MOST_NUMBERS) -> MaskedSums:
        """At most `count` numbers from the one at `first`, which is even. A repeat is the same bytes."""
        if first < 0 or first % 2 or count < 1:
            raise InputError("a piece of masked sums starts at an even place, and is not empty")
        parts, start = [], 0
        for array in (np.zeros(1), *(self.sums[name] for name in sorted(self.sums))):
            parts.append(np.ravel(array)[max(first - start, 0) : max(first + count - start, 0)])
            start += np.size(array)
        values, size = np.concatenate(parts), 8 if self.whole else 16
        counter = modes.CTR((first * size // _AES_BLOCK).to_bytes(_AES_BLOCK))
        streams = [(Cipher(algorithms.AES256(key), counter).encryptor(), adds) for key, adds in self.streams]
        masked, zeros = [], memoryview(bytes(_BATCH * size))
        for start in range(0, len(values), _BATCH):
            batch = words.encode(values[start : start + _BATCH], whole=self.whole, addends=len(streams) + 1)
            for stream, adds in streams:
                mask = np.frombuffer(stream.update(zeros[: batch.nbytes]), "<u8").reshape(batch.shape)
                (words.add if adds else words.subtract)(batch, mask)
            masked.append(batch.astype("<u8", copy=False).data)
        shapes = {name: Array(shape=np.shape(array)) for name, array in self.sums.items()}
        return MaskedSums(shapes=shapes, whole=self.whole, first=first, words=b"".join(masked))


class Masks:
    """One site's masks for one training order. Its private key lives in this object only."""

    def __init__(self, order: Order, signer: Signer) -> None:
        self._order, self._site, self._key = order, signer.name, X25519PrivateKey.generate()
        public = self._key.public_key().public_bytes_raw()
        self.key = signer.sign(MaskKey(model=order.model.name, change_id=order.change_id, public_key=public))
        """The signed `MaskKey`, for the other sites."""
        self._secrets: dict[str, bytes] | None = None
        self._used: dict[str, int] = {}

    @property
    def agreed(self) -> bool:
        return self._secrets is not None

    def agree(self, keys: Iterable[Signed], keyring: Keyring) -> None:
        """Derive a secret with each other site. Raises unless these are the keys of all the order's sites."""
        order, secrets = self._order, {}
        for site, signed in signed_by_each(order, keys, "a key").items():
            key = keyring.verify(signed, MaskKey, Role.PROCESSOR, site)
            if (key.model, key.change_id) != (order.model.name, order.change_id):
                raise InputError(f"the key of {site} is for another training")
            if site != self._site:
                try:
                    secrets[site] = self._key.exchange(X25519PublicKey.from_public_bytes(key.public_key))
                except ValueError:
                    raise InputError(f"the key of {site} is not an X25519 key") from None
        self._secrets = secrets

    def share(self, collector: str, number: int, question: bytes, sums: Arrays, *, whole: bool) -> Share:
        """The sums, masked for one round. Raises `WRONG_STATE` unless it is later than this collector's last.

        `question` is a hash of whatever the sums were computed from, other than the records.
        """
        if self._secrets is None:
            raise ExpungeError(Reason.WRONG_STATE, f"{self._site} does not have the other sites' keys")
        if number <= self._used.get(collector, -1):
            raise ExpungeError(Reason.WRONG_STATE, f"{self._site} has used the masks of this round")
        self._used[collector] = number
        names = (self._order.model.name, self._order.change_id, collector, str(number))
        info = tagged_hash("mask", *(name.encode() for name in names), question)
        streams = (
            (HKDF(SHA256(), 32, None, info).derive(secret), self._site < other)
            for other, secret in self._secrets.items()
        )
        return Share(sums, whole, tuple(streams))


class Total:
    """The collector's running total of the sites' pieces. It keeps none of them."""

    def __init__(self, like: MaskedSums) -> None:
        self._shapes, self._whole = _shapes(like), like.whole
        self.size = 1 + sum(map(math.prod, self._shapes.values()))
        """How many numbers each site has."""
        if self.size > MOST_NUMBERS:
            raise InputError("a site's masked sums are too large", Reason.TOO_LARGE)
        self._words = np.zeros((self.size, 1 if like.whole else 2), np.uint64)

    def add(self, piece: MaskedSums, first: int = 0, count: int = MOST_NUMBERS) -> None:
        """Raises `InputError` unless it is the piece that was asked for, of sums like the others'."""
        total, data = self._words[first : first + count], piece.words
        if (_shapes(piece), piece.whole) != (self._shapes, self._whole):
            raise InputError("the answers to one round of training differ in shape")
        if (piece.first, len(data)) != (first, total.nbytes):
            raise InputError("a site's masked sums are not the piece that was asked for")
        words.add(total, np.frombuffer(data, "<u8").reshape(total.shape))

    def sums(self) -> Arrays:
        """The total. Raises `InputError` unless the masks have cancelled."""
        if self._words[0].any():
            raise InputError("the sites' masks do not cancel: not all of them answered the same question")
        arrays, start = {}, 1
        for name, shape in self._shapes.items():
            arrays[name] = words.decode(self._words[start : start + math.prod(shape)]).reshape(shape)
            start += math.prod(shape)
        return arrays


def total_of(pieces: Iterable[MaskedSums]) -> Arrays:
    """The total of one piece from each site, which has all of its sums. Raises as `Total` does."""
    total = None
    for piece in pieces:
        total = total or Total(piece)
        total.add(piece)
    if total is None:
        raise InputError("no site has answered")
    return total.sums()


def signed_by_each(order: Order, statements: Iterable[Signed], what: str) -> Mapping[str, Signed]:
    """The statements by their signers, unverified. Raises unless each of the order's sites has one."""
    listed = list(statements)
    if sorted(signed.signer for signed in listed) != sorted(order.model.sites):
        raise InputError(f"there is not {what} from each site that the order names, and from no other")
    return {signed.signer: signed for signed in listed}


def _shapes(piece: MaskedSums) -> dict[str, tuple[int, ...]]:
    shapes = {name: tuple(piece.shapes[name].shape) for name in sorted(piece.shapes)}
    for shape in shapes.values():
        if len(shape) > limits.ARRAY_DIMENSIONS or math.prod(filter(None, shape)) > MOST_NUMBERS:
            raise InputError("a site's masked sums are too large", Reason.TOO_LARGE)
    return shapes
