"""Ramps and crosses, a record at a time."""

from hashlib import shake_256


def is_crossed(block):
    return block.shape in ("choice", "scale") and block.size > 1


def stream(count, *name):
    data = shake_256("/".join(["expunge/v1/crosses", *map(str, name)]).encode()).digest(4 * count)
    return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4)]


def position(steps):
    return sum(place * step for place, step in enumerate(steps))


def own_features(block, steps):
    if block.shape == "dense":
        return steps
    if block.shape == "choice":
        return [step // 4 for step in steps]
    *knots, m = steps
    return [(sum(knots[i:]) - (1024 - m) // 2) // 4 for i in range(1, len(knots))] + [m // 4]


def split(block, steps, seed, column, j, columns):
    if block.shape == "choice":
        bits = [number >> j & 1 for number in stream(block.size, seed, column)]
        if len(set(bits)) == 1:
            bits[0] = 1 - bits[0]
        return 8 if bits[position(steps) // 1024] else -8
    if steps[-1] == 1024:
        return 0
    bins = block.size - 2
    level = min(160, (160 * position(steps) + 512 * bins) // (1024 * bins))
    e = level - 5 * j - 2
    value = max(-16, min(16, 24 - abs(e) if columns <= 6 and bins >= 4 and j % 2 == 0 else e))
    return value // 2 if bins == 1 else value


def expand(row, blocks, crosses, seed):
    """1024 φ, without the constant."""
    features, columns, start = [], [], 0
    for block in blocks:
        steps, start = row[start : start + block.size], start + block.size
        features += own_features(block, steps)
        if is_crossed(block):
            columns.append((block, steps))
    numbers = iter(stream(21 * crosses, seed))
    for _ in range(crosses):
        total = 0
        for factors in (2, 2, min(3, len(columns))):
            u, left = [next(numbers) for _ in range(7)], list(range(len(columns)))
            term = 16 if factors == 2 else 1
            for i in range(factors):
                column = left.pop(u[i] % len(left))
                term *= split(*columns[column], seed, column, u[3 + i] % 32, len(columns))
            total += -term if u[6] % 2 else term
        features.append((total + 64) // 128)
    return features
