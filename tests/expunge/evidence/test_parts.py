"""One commitment and one opening for a subject whose records are at several sites."""

import hashlib

import pytest

from expunge.errors import ExpungeError
from expunge.evidence.commitments import commit_parts, commit_records, merge_parts
from expunge.v1 import Opening, Part, Records


def part(salt, *labels, pseudonym="p"):
    return Opening(
        pseudonym=pseudonym, salt=salt * 32, records=Records(steps=salt * 4 * len(labels), labels=labels)
    )


NORTH, SOUTH = part(b"n", "a", "b"), part(b"s", "a")


def test_the_merged_opening_opens_the_hash_of_the_sorted_parts_in_either_order():
    fields = [b"expunge/v1/parts", *sorted(map(commit_records, (NORTH, SOUTH)))]
    wanted = hashlib.sha256(b"".join(len(field).to_bytes(8) + field for field in fields)).digest()
    assert (
        commit_records(merge_parts([NORTH, SOUTH])) == commit_records(merge_parts([SOUTH, NORTH])) == wanted
    )
    assert merge_parts([NORTH, SOUTH]).records.labels == ["a", "b", "a"]
    assert merge_parts([NORTH]) == NORTH and commit_parts([b"c"]) == b"c"


@pytest.mark.parametrize(
    "extra",
    [
        Opening(records=Records(steps=b"xxxx", labels=["b"])),
        Opening(records=Records(steps=b"x")),
        Opening(parts=[Part(salt=b"e" * 32, rows=0)]),
    ],
)
def test_nothing_can_be_added_outside_the_parts(extra):
    merged = merge_parts([NORTH, SOUTH])
    merged.records.steps += extra.records.steps
    merged.records.labels.extend(extra.records.labels)
    merged.parts.extend(extra.parts)
    with pytest.raises(ExpungeError, match="do not divide into their parts"):
        commit_records(merged)


def test_another_subjects_part_is_not_merged():
    with pytest.raises(ExpungeError, match="not the parts of one subject"):
        merge_parts([NORTH, part(b"s", "a", pseudonym="q")])
