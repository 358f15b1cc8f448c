"""Blobs, each encrypted under a key of its own. Destroying the key destroys the blob."""

import mmap
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.errors import ExpungeError, Reason
from expunge.protocol.raw import Pieces
from expunge.runtime.storage.files import opened, read_short, sync, write_secret, write_synced

# Each key encrypts once, so one nonce serves.
_NONCE = bytes(12)
_CHUNK, _TAG = 1 << 21, 16


def shred(path: Path) -> None:
    """Overwrite, sync and unlink a file."""
    with opened(path, os.O_WRONLY) as descriptor:
        write_synced(descriptor, [bytes(os.fstat(descriptor).st_size)])
    path.unlink()


def _encrypted(key: bytes, pieces: Pieces, name: bytes) -> Iterator[memoryview]:
    """What `AESGCM.encrypt` gives for the pieces end to end. Each chunk overwrites the one before.

    The chunks start at a page, so that `write_secret` can hand them to the disk as they are.
    """
    space = np.empty(mmap.PAGESIZE + min(_CHUNK, sum(map(len, pieces))) + _TAG, np.uint8)
    chunk, filled = space.data[-space.ctypes.data % mmap.PAGESIZE :], 0
    encryptor = Cipher(algorithms.AES(key), modes.GCM(_NONCE)).encryptor()
    encryptor.authenticate_additional_data(name)
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            taken, rest = rest[: _CHUNK - filled], rest[_CHUNK - filled :]
            filled += encryptor.update_into(taken, chunk[filled:])
            if filled == _CHUNK:
                yield chunk[:filled]
                filled = 0
    encryptor.finalize()
    chunk[filled : filled + _TAG] = encryptor.tag
    yield chunk[: filled + _TAG]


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
            cipher = AESGCM(read_short(self._keys / blob_id))
            return cipher.decrypt(_NONCE, (self._blobs / blob_id).read_bytes(), blob_id.encode())
        except (FileNotFoundError, InvalidTag, ValueError):
            message = f"keys/{blob_id} or blobs/{blob_id} is missing or damaged"
            raise ExpungeError(Reason.DAMAGED, message) from None

    def destroy(self, blob_id: str) -> None:
        with suppress(FileNotFoundError):
            shred(self._keys / blob_id)
        (self._blobs / blob_id).unlink(missing_ok=True)
