"""The Merkle tree of RFC 6962, with inclusion and consistency proofs."""

import hashlib
from collections.abc import Iterable, Sequence

from expunge.errors import ExpungeError, Reason

EMPTY_ROOT = hashlib.sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + data).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


def _split(size: int) -> int:
    """The largest power of two below the size."""
    return 1 << (size - 1).bit_length() - 1


def root(leaf_hashes: Iterable[bytes]) -> bytes:
    level = list(leaf_hashes) or [EMPTY_ROOT]
    while len(level) > 1:
        odd = level[-1:] if len(level) % 2 else []
        level = [*map(_node, level[::2], level[1::2]), *odd]
    return level[0]


class Tree:
    """An append-only tree that keeps every full subtree's hash, so that proofs take log time."""

    def __init__(self, leaf_hashes: Iterable[bytes] = ()) -> None:
        self._levels: list[list[bytes]] = [[] for _ in range(64)]
        for leaf in leaf_hashes:
            self.append(leaf)

    def __len__(self) -> int:
        return len(self._levels[0])

    def append(self, node: bytes) -> None:
        for level in self._levels:
            level.append(node)
            if len(level) % 2:
                return
            node = _node(level[-2], level[-1])

    def root(self) -> bytes:
        return self._hash(0, len(self)) if len(self) else EMPTY_ROOT

    def inclusion(self, index: int) -> list[bytes]:
        return [self._hash(*span) for span in reversed(_siblings(index, len(self)))]

    def consistency(self, old_size: int) -> list[bytes]:
        if not 0 < old_size < len(self):
            return []
        shared, siblings = _frontier(old_size, len(self))
        return [self._hash(*span) for span in ([shared] if shared[0] else []) + siblings[::-1]]

    def _hash(self, start: int, end: int) -> bytes:
        size = end - start
        if size & (size - 1) == 0:
            return self._levels[size.bit_length() - 1][start // size]
        middle = start + _split(size)
        return _node(self._hash(start, middle), self._hash(middle, end))


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The leaves under each sibling of the path from the root down to one leaf."""
    start, end, spans = 0, size, []
    while end - start > 1:
        middle = start + _split(end - start)
        if index < middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    return spans


def _frontier(old_size: int, size: int) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """The largest subtree that ends where the old tree did, and the siblings above it."""
    height = (old_size & -old_size).bit_length() - 1
    siblings = _siblings(old_size - 1, size)
    return (old_size - (1 << height), old_size), siblings[: len(siblings) - height]


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], tree_root: bytes) -> None:
    """Raises `BAD_PROOF` unless the leaf's hash is at `index` in the tree of this size and root."""
    spans = _siblings(index, size)[::-1]
    if not 0 <= index < size or len(proof) != len(spans) or any(len(h) != 32 for h in (leaf, *proof)):
        raise ExpungeError(Reason.BAD_PROOF, "the inclusion proof does not fit the log's size")
    for (start, _), sibling in zip(spans, proof, strict=True):
        leaf = _node(leaf, sibling) if start > index else _node(sibling, leaf)
    if leaf != tree_root:
        raise ExpungeError(Reason.BAD_PROOF, "the inclusion proof does not lead to the log's root")


def verify_consistency(
    old_size: int, size: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes
) -> None:
    """Raises `BAD_PROOF` unless the tree with `new_root` begins with all the leaves of the old one."""
    refusal = ExpungeError(Reason.BAD_PROOF, "the log does not extend the earlier one")
    if not 0 < old_size <= size or any(len(node) != 32 for node in proof):
        raise refusal
    if old_size == size:
        if proof or old_root != new_root:
            raise refusal
        return
    shared, siblings = _frontier(old_size, size)
    nodes = list(proof) if shared[0] else [old_root, *proof]
    if len(nodes) != len(siblings) + 1:
        raise refusal
    old = new = nodes[0]
    for (start, _), sibling in zip(reversed(siblings), nodes[1:], strict=True):
        if start < old_size:
            old, new = _node(sibling, old), _node(sibling, new)
        else:
            new = _node(new, sibling)
    if (old, new) != (old_root, new_root):
        raise refusal
