"""A saved answer is read back whole, or refused with its cause."""

import pytest

from expunge.client.saved_answers import read_answer, save_answer
from expunge.errors import InputError
from expunge.v1 import Evidence, OpenedVector, SavedAnswer, Signed

SCORES = [0.1 + 0.2, -0.0, 5e-324, 1.7976931348623157e308]
ANSWER = SavedAnswer(
    format=1,
    model="modèle",
    evidence=Evidence(answer=Signed(payload=bytes(range(256))), vectors=[OpenedVector(scores=SCORES)]),
)


@pytest.mark.parametrize(
    "resave", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")]
)
def test_every_bit_comes_back(tmp_path, resave):
    path = save_answer(ANSWER, tmp_path / "answers")
    path.write_bytes(resave(path.read_bytes()))
    assert read_answer(path).SerializeToString() == ANSWER.SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"\xff\xfe{", "damaged"),
        (b'{"format": 1, "evidence": {"answer": ', "damaged"),
        (b'{"format": "one"}', "damaged"),
        (b"[" * 100_000, "damaged"),
        (b"[1]", "not a saved answer"),
        (b"null", "not a saved answer"),
        (b'{"payloadType": "a certificate"}', "not a saved answer"),
        (b'{"format": 2, "more": 1}', "later release"),
        (b" " * (17 << 20), "too large"),
    ],
    ids=range(10),
)
def test_any_other_file_is_refused(tmp_path, content, cause):
    (path := tmp_path / "answer.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_answer(path)
