"""The expiring links to subjects' pages. A link is random, and the gateway keeps only its hash."""

import json
import secrets

import sqlalchemy as sa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.evidence.commitments import tagged_hash
from expunge.runtime.clock import Clock
from expunge.runtime.storage.store import Store
from expunge_gateway.people import Person
from expunge_gateway.tables import LinkRow
from expunge_gateway.tokens import Token, Tokens, digest_of

# Each link's key encrypts once, so one nonce serves.
_NONCE = bytes(12)
# Ids are padded to a multiple of this, so that a blob's size does not tell them apart.
_PADDING = 512


class Links:
    """Without the link itself, nothing that is stored says whose it is."""

    def __init__(self, store: Store, tokens: Tokens, clock: Clock) -> None:
        self._store, self._tokens, self._clock = store, tokens, clock

    def create(self, person: Person, token: Token, hours: int) -> tuple[str, int]:
        """A new link's secret, and when it expires. It also ends when the token is revoked."""
        secret, expires = secrets.token_urlsafe(32), self._clock.now() + hours * 3_600
        plain = json.dumps(person).encode()
        with self._store.transaction() as tx:
            blob = tx.put_blob(_cipher(secret).encrypt(_NONCE, plain + b" " * (-len(plain) % _PADDING), None))
            tx.add(LinkRow(sha256=digest_of(secret), token=token.sha256, expires=expires, person=blob))
        return secret, expires

    def person(self, secret: str) -> Person | None:
        """Whose link this is, or `None` if it is wrong or has ended."""
        with self._store.transaction() as tx:
            row = tx.get(LinkRow, digest_of(secret))
            if not row or row.expires <= self._clock.now() or not self._tokens.in_force(row.token):
                return None
            subject, pseudonyms = json.loads(_cipher(secret).decrypt(_NONCE, tx.get_blob(row.person), None))
        return Person(subject, tuple(pseudonyms))

    def destroy_expired(self) -> None:
        """Delete the links whose time is up."""
        with self._store.transaction() as tx:
            for row in tx.scalars(sa.select(LinkRow).where(LinkRow.expires <= self._clock.now())).all():
                tx.drop_blobs(row.person)
                tx.delete(row)


def _cipher(secret: str) -> AESGCM:
    return AESGCM(tagged_hash("link key", secret.encode()))
