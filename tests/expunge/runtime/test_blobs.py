"""Large blobs, which go to the disk in chunks and past the page cache."""

import errno
import fcntl
import os

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from expunge.runtime.storage.blobs import Blobs

CHUNK = 1 << 21


def stored(folder, sizes):
    """Store pieces of these sizes, and check the file with the library's own decryption."""
    pieces = [np.random.default_rng(size).bytes(size) for size in sizes]
    Blobs(folder).put("a", pieces)
    key, ciphertext = ((folder / name / "a").read_bytes() for name in ("keys", "blobs"))
    return AESGCM(key).decrypt(bytes(12), ciphertext, b"a") == b"".join(pieces)


@pytest.mark.parametrize(
    "sizes", [[], [0], [CHUNK - 16], [CHUNK - 1], [CHUNK], [5, 0, 2 * CHUNK + 300_000, 7]], ids=str
)
def test_any_pieces_are_stored_end_to_end(tmp_path, sizes):
    assert stored(tmp_path, sizes)


def test_a_file_system_that_writes_only_through_its_cache_will_do(tmp_path, monkeypatch):
    def refuse(descriptor, command, flags):
        if flags & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    assert stored(tmp_path, [2 * CHUNK + 1])


def test_a_short_write_is_finished(tmp_path, monkeypatch):
    write = os.write
    monkeypatch.setattr(os, "write", lambda descriptor, data: write(descriptor, data[:8192]))
    assert stored(tmp_path, [2 * CHUNK + 1])


def test_a_failing_disk_is_not_passed_over(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(fcntl, "fcntl", lambda *_: 0)
    monkeypatch.setattr(os, "write", fail)
    with pytest.raises(OSError, match="Input/output"):
        stored(tmp_path, [CHUNK])
