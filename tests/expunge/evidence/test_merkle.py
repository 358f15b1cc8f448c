import pytest

from expunge.errors import ExpungeError
from expunge.evidence import merkle

LEAVES = [merkle.leaf_hash(bytes([number])) for number in range(35)]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13, 35])
def test_every_proof_verifies_and_fits_nothing_else(size):
    tree = merkle.Tree(LEAVES[:size])
    for index in range(size):
        merkle.verify_inclusion(LEAVES[index], index, size, tree.inclusion(index), tree.root())
        with pytest.raises(ExpungeError):
            merkle.verify_inclusion(
                merkle.leaf_hash(b"other"), index, size, tree.inclusion(index), tree.root()
            )
        old = index + 1
        merkle.verify_consistency(old, size, tree.consistency(old), merkle.root(LEAVES[:old]), tree.root())
        rewritten = merkle.root([merkle.leaf_hash(b"other"), *LEAVES[1:old]])
        with pytest.raises(ExpungeError):
            merkle.verify_consistency(old, size, tree.consistency(old), rewritten, tree.root())
