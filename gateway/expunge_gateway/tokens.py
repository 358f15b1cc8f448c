"""Bearer tokens. Only their hashes are stored, in a file that a running gateway watches."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from expunge.errors import InputError, Reason
from expunge.runtime.config import Name, Settings
from expunge.runtime.storage.files import replace_file
from expunge.vocabulary import check_name
from expunge_gateway.folder import TOKENS
from expunge_operator.folder.locks import Lock

_WAIT_SECONDS = 30


class Scope(StrEnum):
    """What a token may do."""

    PREDICT = auto()
    ERASURE = auto()
    ACCESS = auto()
    """Access and portability requests."""
    LINKS = auto()
    REPORT = auto()


class Token(Settings):
    """What is known of one token. Times are in seconds since 1970."""

    name: Name
    sha256: str
    scopes: tuple[Scope, ...]
    created: int
    revoked: int | None = None


class _TokenFile(Settings):
    format: Literal[1] = 1
    tokens: tuple[Token, ...] = ()


def digest_of(secret: str) -> str:
    """A secret has 256 random bits, so its hash needs no salt and no stretching."""
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


class Tokens:
    """The tokens of the gateway with this folder. A damaged file raises `InputError`, and admits nobody."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / TOKENS
        self._lock = Lock(folder, folder.resolve().parent)
        self._read: tuple[object, dict[str, Token]] = (None, {})

    def all(self) -> list[Token]:
        """Oldest first, with those that are revoked."""
        return list(_TokenFile.load(self._path).tokens) if self._path.exists() else []

    def in_force(self, digest: str) -> Token | None:
        """The token with this hash, unless it is revoked. A change to the file counts from the next call."""
        status = self._path.stat() if self._path.exists() else None
        if (stamp := status and (status.st_ino, status.st_size, status.st_mtime_ns)) != self._read[0]:
            self._read = stamp, {token.sha256: token for token in self.all() if token.revoked is None}
        return self._read[1].get(digest)

    def create(self, name: str, scopes: Iterable[Scope]) -> str:
        """Make a token, and return its secret, which is stored nowhere."""
        secret, chosen = f"expunge_{secrets.token_urlsafe(32)}", tuple(dict.fromkeys(scopes))
        token = Token(
            name=check_name(name), sha256=digest_of(secret), scopes=chosen, created=int(time.time())
        )
        with self._changing() as tokens:
            if any(each.name == name and each.revoked is None for each in tokens):
                message = f"there is a token called {name!r} already; revoke it, or choose another name"
                raise InputError(message, Reason.ALREADY_EXISTS)
            tokens.append(token)
        return secret

    def revoke(self, name: str) -> None:
        """Raises `NOT_FOUND` if no token ever had this name."""
        with self._changing() as tokens:
            if name not in (names := dict.fromkeys(each.name for each in tokens)):
                known = ", ".join(names) or "none"
                raise InputError(f"there is no token called {name!r}; there are {known}", Reason.NOT_FOUND)
            ended = {"revoked": int(time.time())}
            tokens[:] = [
                t.model_copy(update=ended) if t.name == name and not t.revoked else t for t in tokens
            ]

    @contextmanager
    def _changing(self) -> Iterator[list[Token]]:
        with self._lock.held(_WAIT_SECONDS):
            yield (tokens := self.all())
            replace_file(self._path, _TokenFile(tokens=tuple(tokens)).toml(), 0o600)
