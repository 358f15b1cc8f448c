"""The protocol's tagged hashes, and RFC 6962 trees."""

from hashlib import sha256


def tagged(tag, *fields):
    parts = [part.encode() if isinstance(part, str) else part for part in ("expunge/v1/" + tag, *fields)]
    return sha256(b"".join(len(part).to_bytes(8, "big") + part for part in parts)).digest()


def digest(signed):
    return sha256(signed.payload).digest()


def records_commitment(opening):
    steps, labels = opening.records.steps, list(opening.records.labels)
    if not opening.parts:
        return tagged("records", opening.salt, opening.pseudonym, steps, *labels)
    if sum(part.rows for part in opening.parts) != len(labels):
        return b""
    size, parts = len(steps) // len(labels), []
    for part in opening.parts:
        parts.append(
            tagged("records", part.salt, opening.pseudonym, steps[: size * part.rows], *labels[: part.rows])
        )
        steps, labels = steps[size * part.rows :], labels[part.rows :]
    return tagged("parts", *sorted(parts))


def state_commitment(salt, state):
    fields = []
    for name in sorted(state.arrays):
        array = state.arrays[name]
        fields += [name, b"".join(size.to_bytes(8, "big") for size in array.shape), array.data]
    return tagged("state", salt, tagged("classes", *state.classes), *fields)


def manifest_root(leaves):
    """The root over a mapping from pseudonym to commitment, in its order."""
    return tree_root([pseudonym.encode() + commitment for pseudonym, commitment in leaves.items()])


def node(left, right):
    return sha256(b"\1" + left + right).digest()


def tree_root(entries):
    if len(entries) <= 1:
        return sha256(b"\0" + entries[0] if entries else b"").digest()
    split = 1 << (len(entries) - 1).bit_length() - 1
    return node(tree_root(entries[:split]), tree_root(entries[split:]))


def extends(old_size, old_root, size, root, proof):
    """Whether a consistency proof holds (RFC 9162, section 2.1.4.2)."""
    if old_size == 0:
        return True
    if old_size >= size or not proof:
        return (old_size, old_root) == (size, root)
    path = [old_root, *proof] if old_size.bit_count() == 1 else list(proof)
    old_at, at = old_size - 1, size - 1
    while old_at & 1:
        old_at, at = old_at >> 1, at >> 1
    old_hash = new_hash = path[0]
    for sibling in path[1:]:
        if at == 0:
            return False
        if old_at & 1 or old_at == at:
            old_hash, new_hash = node(sibling, old_hash), node(sibling, new_hash)
            while old_at and not old_at & 1:
                old_at, at = old_at >> 1, at >> 1
        else:
            new_hash = node(new_hash, sibling)
        old_at, at = old_at >> 1, at >> 1
    return (old_hash, new_hash, at) == (old_root, root, 0)
