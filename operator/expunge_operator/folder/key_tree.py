"""A secret from which anyone's key is derived, and from which one person's can be taken out for good.

Each node of a binary tree derives its two children by hashing, and a name selects a leaf. At first only
the root is kept. To remove a leaf, the kept node above it is replaced by the siblings of the path between
them. Every other leaf stays as it was, and an earlier copy of the tree still derives them all.
"""

import secrets
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from expunge.evidence.commitments import tagged_hash

DEPTH = 48
FORMAT = 1
_HEAD = struct.Struct(">BQ32s")
_NODE = struct.Struct(">Q32s")


@dataclass
class KeyTree:
    """The root is node 1, and the children of node n are 2n and 2n + 1."""

    naming_key: bytes
    nodes: dict[int, bytes]
    removals: int = 0
    """Of two copies, the later has more."""

    @classmethod
    def create(cls) -> Self:
        """A tree of new random secrets."""
        return cls(secrets.token_bytes(32), {1: secrets.token_bytes(32)})

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """What `pack` gave, or `None` if this is something else."""
        if len(data) < _HEAD.size or (len(data) - _HEAD.size) % _NODE.size or data[0] != FORMAT:
            return None
        _, removals, naming_key = _HEAD.unpack_from(data)
        return cls(naming_key, dict(_NODE.iter_unpack(data[_HEAD.size :])), removals)

    def pack(self) -> bytes:
        """The nodes are sorted, so that the bytes do not show in which order leaves were removed."""
        nodes = b"".join(_NODE.pack(*node) for node in sorted(self.nodes.items()))
        return _HEAD.pack(FORMAT, self.removals, self.naming_key) + nodes

    def name(self, person: str, generation: int) -> str:
        """The keyed hash of an id, in hex. A person's next generation begins when they are erased."""
        text = person.encode(errors="surrogatepass")
        return tagged_hash("subject name", self.naming_key, text, generation.to_bytes(8))[:16].hex()

    def leaf(self, name: str) -> bytes | None:
        """The secret for a name, or `None` if it was removed."""
        secret = None
        for node in _path(name):
            secret = _child(secret, node) if secret else self.nodes.get(node)
        return secret

    def remove(self, name: str) -> None:
        """Make this name's secret underivable."""
        secret = None
        for node in _path(name):
            if secret:
                self.nodes[node ^ 1] = _child(secret, node ^ 1)
            secret = _child(secret, node) if secret else self.nodes.pop(node, None)
        self.removals += secret is not None


def _path(name: str) -> Iterator[int]:
    leaf = 1 << DEPTH | int(name[: DEPTH // 4], 16)
    return (leaf >> height for height in range(DEPTH, -1, -1))


def _child(parent: bytes, node: int) -> bytes:
    return tagged_hash("key tree", parent, bytes([node & 1]))
