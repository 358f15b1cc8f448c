"""Blobs, each encrypted under a key of its own. Destroying the key destroys the blob."""

import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.errors import ExpungeError, Reason
from expunge.protocol.raw import Pieces
from expunge.runtime.storage.files import sync, write_secret

# Each key encrypts once, so one nonce serves.
_NONCE = bytes(12)
_CHUNK = 1 << 20


def shred(path: Path) -> None:
    """Overwrite, sync and unlink a file."""
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.flush()
        os.fsync(file.fileno())
    path.unlink()


def _encrypted(key: bytes, pieces: Pieces, name: bytes) -> Iterator[bytes]:
    """What `AESGCM.encrypt` gives for the pieces end to end, with no large copy in memory."""
    encryptor = Cipher(algorithms.AES(key), modes.GCM(_NONCE)).encryptor()
    encryptor.authenticate_additional_data(name)
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK):
            yield encryptor.update(piece[start : start + _CHUNK])
    yield encryptor.finalize() + encryptor.tag


class Blobs:
    """The `blobs/` and `keys/` folders of a party. Each blob has a file in both, named by its id."""

    def __init__(self, folder: Path) -> None:
        self._keys, self._blobs = folder / "keys", folder / "blobs"
        for path in (self._keys, self._blobs):
            path.mkdir(mode=0o700, exist_ok=True)

    @staticmethod
    def new_id() -> str:
        return secrets.token_hex(16)

    def ids(self) -> set[str]:
        """Of every blob that has either of its files. Other files are not ours to touch."""
        names = {path.name for folder in (self._keys, self._blobs) for path in folder.iterdir()}
        return {name for name in names if re.fullmatch("[0-9a-f]{32}", name)}

    def put(self, blob_id: str, pieces: Pieces) -> None:
        key = AESGCM.generate_key(256)
        write_secret(self._keys / blob_id, key)
        write_secret(self._blobs / blob_id, _encrypted(key, pieces, blob_id.encode()))
        sync(self._keys)
        sync(self._blobs)

    def get(self, blob_id: str) -> bytes:
        """Raises `DAMAGED` if either file is missing, or is not what was written."""
        try:
            cipher = AESGCM((self._keys / blob_id).read_bytes())
            return cipher.decrypt(_NONCE, (self._blobs / blob_id).read_bytes(), blob_id.encode())
        except (FileNotFoundError, InvalidTag, ValueError):
            message = f"keys/{blob_id} or blobs/{blob_id} is missing or damaged"
            raise ExpungeError(Reason.DAMAGED, message) from None

    def destroy(self, blob_id: str) -> None:
        if (self._keys / blob_id).exists():
            shred(self._keys / blob_id)
        (self._blobs / blob_id).unlink(missing_ok=True)
