"""A folder's copy of the log only grows, and each log has an origin of its own."""

from types import SimpleNamespace

import pytest

from expunge.evidence import merkle
from expunge.evidence.checkpoints import Checkpoint
from expunge.runtime.keys.identity import load_signing_key
from expunge.v1 import auditor_pb2 as pb
from expunge_operator.results.writing import Results
from simulations import started

ENTRIES = [f"{event} {n:064x}" for n, event in enumerate(["certificate", "certificate", "revocation"])]
MORE = [*ENTRIES, f"certificate {3:064x}"]


def lines(entries):
    return "".join(f"{entry}\n" for entry in entries)


def latest(client):
    client.log()  # This waits for an auditor that has just started.
    note = client.operator.auditor.call(lambda stub: stub.GetCheckpoint, pb.CheckpointRequest()).note
    return Checkpoint.verify(note, client.folder.directory.auditor.signing_keys)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with started(tmp_path_factory.mktemp("copy") / "run") as stage:
        yield stage.client


@pytest.fixture
def folder(client, monkeypatch):
    """`copy(entries)` brings the folder up to date while the operator is shown that log."""
    path, key = client.folder.path / "log.txt", client.folder.party("auditor") / "identity/signing.key"
    for old in path.parent.glob("log*.txt"):
        old.unlink()

    def copy(entries, *, listed=None, origin="expunge.log/v1"):
        root = merkle.root(merkle.leaf_hash(entry.encode()) for entry in entries)
        reply = pb.Checkpoint(note=Checkpoint(origin, len(entries), root).sign(load_signing_key(key)))
        monkeypatch.setattr(client.operator.auditor, "call", lambda *_: reply)
        monkeypatch.setattr(client, "log", lambda: listed or entries)
        return Results(client).write()["log_alarm"]

    return SimpleNamespace(copy=copy, path=path, entries=lambda: path.read_text().split("format 2\n")[0])


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize(
    "shown", [[], ENTRIES[:2], [*ENTRIES[:2], *MORE[3:] * 2]], ids=["none", "few", "other"]
)
def test_a_log_that_does_not_extend_the_copy_never_replaces_it(folder, signed, shown):
    folder.copy(ENTRIES)
    if not signed:
        folder.path.write_text(lines(ENTRIES))
    kept = folder.path.read_bytes()
    alarm = folder.copy(shown, origin="example.org/a-fresh-start")
    assert folder.path.read_bytes() == kept
    assert "does not extend" in alarm
    assert folder.copy(MORE) is None
    assert folder.entries() == lines(MORE)


def test_entries_that_arrive_after_the_checkpoint_wait_for_the_next_copy(folder):
    assert folder.copy(ENTRIES, listed=MORE) is None
    assert folder.entries() == lines(ENTRIES)


def test_entries_that_the_checkpoint_does_not_cover_are_not_copied(folder):
    folder.copy(ENTRIES[:1])
    assert "not those that the auditor signed" in folder.copy(ENTRIES, listed=[*ENTRIES[:2], MORE[3]])
    assert folder.entries() == lines(ENTRIES[:1])


DAMAGE = {
    "empty": lambda data: b"",
    "torn in an entry": lambda data: data[:100],
    "torn in the checkpoint": lambda data: data[:-20],
    "a changed digit": lambda data: data.replace(b"0001\n", b"0009\n"),
    "not text": lambda data: bytes(range(255, -1, -1)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_copy_is_replaced_and_nothing_in_it_is_lost(folder, damage):
    folder.copy(ENTRIES)
    folder.path.write_bytes(damaged := DAMAGE[damage](folder.path.read_bytes()))
    assert folder.copy(MORE) is None
    assert folder.entries() == lines(MORE)
    aside = [path.read_bytes() for path in folder.path.parent.glob("log.damaged-*.txt")]
    assert aside == ([] if damage in ("empty", "torn in the checkpoint") else [damaged])


@pytest.mark.parametrize("damage", ["torn in the checkpoint", "a changed digit"])
def test_what_is_left_of_a_damaged_copy_still_keeps_out_a_shorter_log(folder, damage):
    folder.copy(ENTRIES)
    folder.path.write_bytes(damaged := DAMAGE[damage](folder.path.read_bytes()))
    folder.copy(ENTRIES[:2])
    assert folder.path.read_bytes() == damaged


def test_each_log_has_its_own_origin(client, tmp_path):
    with started(tmp_path) as other:
        assert latest(other.client).origin != latest(client).origin
