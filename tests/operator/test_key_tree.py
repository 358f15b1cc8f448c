"""Removing a leaf of the key tree changes no other, and leaves nothing that derives it."""

from expunge.evidence.commitments import tagged_hash
from expunge_operator.folder.key_tree import DEPTH, KeyTree


def test_only_the_removed_leaves_are_gone():
    tree = KeyTree.create()
    first = KeyTree.unpack(tree.pack())
    # Two of them are siblings.
    names = ["0" * 32, "0" * 11 + "1" + "0" * 20, *(tree.name(str(number), 0) for number in range(60))]
    for name in (*names[::2], names[0]):
        tree.remove(name)
    tree = KeyTree.unpack(tree.pack())
    assert tree.removals == len(names[::2])
    assert [tree.leaf(name) for name in names[1::2]] == [first.leaf(name) for name in names[1::2]]
    assert len({first.leaf(name) for name in names} - {None}) == len(names)
    for name in names[::2]:
        assert tree.leaf(name) is None
        secret = first.nodes[1]
        for bit in f"{int(name[:12], 16):0{DEPTH}b}":
            assert secret not in tree.pack()
            secret = tagged_hash("key tree", secret, bytes([int(bit)]))
        assert secret == first.leaf(name) and secret not in tree.pack()


def test_the_bytes_do_not_show_the_order_of_removals():
    one = KeyTree.create()
    other, names = KeyTree.unpack(one.pack()), [one.name(person, 0) for person in "abcde"]
    for early, late in zip(names, reversed(names), strict=True):
        one.remove(early)
        other.remove(late)
    assert one.pack() == other.pack()


def test_other_bytes_are_no_tree():
    data = KeyTree.create().pack()
    assert [KeyTree.unpack(each) for each in (b"", data[:-1], b"\2" + data[1:])] == [None] * 3
