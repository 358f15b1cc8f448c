"""Sending enrolments while earlier ones are written, against a stand-in for the controller."""

import gc
import threading

import pytest

from expunge import v1 as pb
from expunge.client.kits import Kit
from expunge.errors import ExpungeError, InputError, Reason
from expunge_operator.client.batches import KitKeeper, Sender
from expunge_operator.folder import spares
from expunge_operator.folder.subject_files import ENROLLING, SubjectFiles
from mishaps import eventually

BATCHES = [["a", "b"], ["c", "d"], ["e", "f"], ["g", "h"]]


class Run:
    """A folder, and a controller that raises `errors[subject]` for a message with that subject."""

    def __init__(self, folder):
        (folder / "subjects").mkdir()
        (folder / "harness" / spares.FOLDER).mkdir(parents=True)
        self.folder, self.errors, self.heard, self.done = folder, {}, [], []
        self.files = SubjectFiles(folder, {})
        self.files.create()

    def sign(self, subject):
        kit = self.files.new_kit(subject)
        kit.enrolments, kit.unanswered = 1, True
        return kit, pb.Enrollee(site=subject)

    def enrol(self, request):
        subjects = [each.site for each in request.enrollees]
        lines = (self.folder / "harness" / ENROLLING).read_bytes().split(b"\n")[:-1]
        assert set(subjects) <= {Kit.model_validate_json(line).subject for line in lines}
        for subject in self.errors.keys() & subjects:
            raise self.errors[subject]
        self.heard += subjects
        return pb.Receipts(receipts=[pb.Signed(signer=subject) for subject in subjects])

    def send(self, sign=None, catch_up=None):
        Sender(self, KitKeeper(self.files), catch_up, self.done.append).send_all(BATCHES, sign or self.sign)

    def receipts(self):
        """As the next command finds them: for each listed subject, whom their receipts are for."""
        damage = {}
        with (files := SubjectFiles(self.folder, damage)).locked():
            kits = [files.kit(subject) for subject in files.enrolled.pseudonyms]
        assert not damage and len(kits) == len(list(files.kits.iterdir()))
        assert all(kit.unanswered != bool(kit.receipts) for kit in kits)
        return {kit.subject: "".join(pb.Signed.FromString(r).signer for r in kit.receipts) for kit in kits}


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def answered(subjects):
    return {subject: subject for subject in subjects}


def test_each_kit_gets_its_own_receipt(run):
    run.send()
    assert run.heard == list("abcdefgh") and sum(run.done) == 8 and gc.isenabled()
    assert not (run.folder / "harness" / ENROLLING).exists()
    assert run.receipts() == answered("abcdefgh")


def test_a_lost_reply_loses_no_kit_and_no_earlier_receipt(run):
    run.errors["e"] = ExpungeError(Reason.UNAVAILABLE, "no answer")
    with pytest.raises(ExpungeError, match="no answer"):
        run.send()
    assert "a" in run.files.enrolled.pseudonyms
    assert run.receipts() == answered("abcd") | dict.fromkeys("efgh", "")


def test_a_refusal_keeps_only_those_before_it(run):
    run.errors["e"] = InputError("refused")
    with pytest.raises(InputError, match="refused"):
        run.send()
    assert run.receipts() == answered("abcd")


def test_those_after_a_refusal_that_is_caught_up_are_enrolled(run):
    run.errors["c"] = ExpungeError(Reason.WRONG_STATE, "known")
    run.send(catch_up=lambda message: message[1:])
    assert run.receipts() == answered("abdefgh") and sum(run.done) == 8


def test_a_subject_who_cannot_sign_leaves_the_message_under_way_finished(run):
    def sign(subject):
        if subject == "f":
            raise InputError("cannot sign")
        return run.sign(subject)

    with pytest.raises(InputError, match="cannot sign"):
        run.send(sign)
    assert run.receipts() == answered("abcd")


def test_a_command_that_waits_gets_its_turn_after_the_batch(run):
    seen = []
    other = threading.Thread(target=lambda: seen.append(run.receipts()))

    def sign(subject):
        if subject == "c":
            other.start()
            eventually(run.files.lock_wanted)
        return run.sign(subject)

    run.send(sign)
    other.join()
    assert seen == [answered("abcd")] and run.receipts() == answered("abcdefgh")
