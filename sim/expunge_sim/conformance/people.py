"""Made-up subjects, and the model that the protocol page says their records give."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.arrays import Encoded, Floats
from expunge.evidence import envelopes
from expunge.evidence.commitments import SALT_BYTES, merge_parts, pseudonym_of, tagged_hash
from expunge.evidence.signing import Signer
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.config import Entry
from expunge.v1 import Envelope, ErasureRequest, Opening, Records
from expunge.vocabulary import Ground
from expunge_sim.expansion_oracle import expanded
from expunge_sim.oracle import exact_model

LAYOUT = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.DENSE, 3)))
# In the order of their code points, which is not that of any dictionary.
LABELS = ("Zebra", "ant", "émeu")


@dataclass(frozen=True)
class Person:
    """One subject, with their records, and the key and salt that a kit would hold."""

    encoded: Encoded
    labels: tuple[str, ...]
    signer: Signer = field(default_factory=lambda: Signer("", Ed25519PrivateKey.generate()))
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(SALT_BYTES))
    divided: bool = False
    """Whether each of their records is at a site of its own."""

    @property
    def pseudonym(self) -> str:
        return pseudonym_of(self.signer.public_key)

    @property
    def opening(self) -> Opening:
        return (
            merge_parts([part.opening for part in self.parts])
            if self.divided
            else Opening(pseudonym=self.pseudonym, salt=self.salt, records=records_of([self]))
        )

    @property
    def parts(self) -> list["Person"]:
        """The same subject once for each record, with a salt of its own."""
        rows = enumerate(self.labels)
        return [
            Person(self.encoded[[n]], (label,), self.signer, tagged_hash("salt", self.salt, bytes([n])))
            for n, label in rows
        ]

    def falsified(self) -> "Person":
        """The same subject, with well-formed records that they never enrolled."""
        return replace(self, labels=tuple(LABELS[LABELS.index(label) - 1] for label in self.labels))

    def envelope(self, to: Entry, context: str, model: str = envelopes.ANY_MODEL) -> Envelope:
        return envelopes.encrypt(
            self.opening, context=context, model=model, recipient=to.name, public_key=to.envelope_key
        )

    def request(self, ground: Ground) -> ErasureRequest:
        """A new request, with no key or signature yet."""
        return ErasureRequest(request_id=secrets.token_hex(16), pseudonym=self.pseudonym, ground=ground)


def new_people(
    rng: np.random.Generator, count: int = 9, labels: Sequence[str] = LABELS, layout: Layout = LAYOUT
) -> list[Person]:
    """People who take the labels in turn, with one record or two each."""
    sizes = zip(islice(cycle(labels), count), cycle((1, 2)))
    return [Person(layout.synthesise(size, rng), (label,) * size) for label, size in sizes]


def records_of(people: Sequence[Person]) -> Records:
    encoded = b"".join(wire.pack_encoded(person.encoded) for person in people)
    return Records(steps=encoded, labels=[label for person in people for label in person.labels])


def model_of(
    people: Sequence[Person], l2: float = 1.0, draws: Floats | None = None, layout: Layout = LAYOUT
) -> tuple[State, Floats]:
    """The state and the weights of an exact model of just these people, with any draws' noise."""
    encoded = expanded(layout, np.vstack([person.encoded for person in people]))
    return exact_model(encoded, records_of(people).labels, l2, draws)
