"""Made-up subjects, and the model that the protocol page says their records give."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.arrays import Encoded, Floats
from expunge.evidence import envelopes
from expunge.evidence.commitments import SALT_BYTES, pseudonym_of
from expunge.evidence.signing import Signer
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import State
from expunge.protocol import wire
from expunge.runtime.config import Entry
from expunge.v1.data_pb2 import Envelope, Opening, Records
from expunge.v1.statements_pb2 import ErasureRequest, Signed
from expunge.vocabulary import Ground

LAYOUT = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.DENSE, 3)))
# In the order of their code points, which is not that of any dictionary.
LABELS = ("Zebra", "ant", "émeu")


@dataclass(frozen=True)
class Person:
    encoded: Encoded
    labels: tuple[str, ...]
    signer: Signer = field(default_factory=lambda: Signer("", Ed25519PrivateKey.generate()))
    salt: bytes = field(default_factory=lambda: secrets.token_bytes(SALT_BYTES))

    @property
    def pseudonym(self) -> str:
        return pseudonym_of(self.signer.public_key)

    @property
    def opening(self) -> Opening:
        return Opening(pseudonym=self.pseudonym, salt=self.salt, records=records_of([self]))

    def falsified(self) -> "Person":
        """The same subject, with well-formed records that they never enrolled."""
        return replace(self, labels=tuple(LABELS[LABELS.index(label) - 1] for label in self.labels))

    def envelope(self, to: Entry, context: str, model: str = envelopes.ANY_MODEL) -> Envelope:
        return envelopes.encrypt(
            self.opening, context=context, model=model, recipient=to.name, public_key=to.envelope_key
        )

    def request(
        self, ground: str = Ground.CONSENT_WITHDRAWN, purposes: Sequence[str] = (), request_id: str = ""
    ) -> Signed:
        return self.signer.sign(
            ErasureRequest(
                request_id=request_id or secrets.token_hex(16),
                pseudonym=self.pseudonym,
                public_key=self.signer.public_key,
                ground=ground,
                purposes=purposes,
            )
        )


def new_people(
    rng: np.random.Generator, count: int = 9, labels: Sequence[str] = LABELS, layout: Layout = LAYOUT
) -> list[Person]:
    """People who take the labels in turn, with one record or two each."""
    sizes = zip(islice(cycle(labels), count), cycle((1, 2)))
    return [Person(layout.synthesise(size, rng), (label,) * size) for label, size in sizes]


def records_of(people: Sequence[Person]) -> Records:
    encoded = b"".join(wire.pack_encoded(person.encoded) for person in people)
    return Records(steps=encoded, labels=[label for person in people for label in person.labels])


def scaled(encoded: Encoded) -> Floats:
    """s = 1024 φ."""
    return np.hstack([encoded, np.full((len(encoded), 1), 1024.0)])


def exact_state(people: Sequence[Person]) -> State:
    """Worked out in integers, apart from the code that the services use."""
    labels = [label for person in people for label in person.labels]
    classes = tuple(sorted(set(labels)))
    s = scaled(np.vstack([person.encoded for person in people])).astype(np.int64)
    y = np.array([[label == name for name in classes] for label in labels], dtype=np.int64)
    sums = {"gram": (s.T @ s)[np.tril_indices(s.shape[1])], "moments": s.T @ y, "counts": y.sum(axis=0)}
    return State(classes, {name: array.astype(np.float64) for name, array in sums.items()})


def exact_weights(people: Sequence[Person], l2: float = 1.0) -> Floats:
    features = scaled(np.vstack([person.encoded for person in people])) / 1024
    hessian = features.T @ features + l2 * np.eye(features.shape[1])
    return np.asarray(
        np.linalg.solve(hessian, exact_state(people).arrays["moments"] / 1024), dtype=np.float64
    )
