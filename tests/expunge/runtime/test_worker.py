import threading
from unittest import mock

import pytest

from expunge.errors import ExpungeError, Reason
from expunge.runtime.worker import Workers, at_once

LONG = 60
BUSY = ExpungeError(Reason.UNAVAILABLE, "busy")


class Held:
    """Work that waits until it is released, and counts its runs."""

    def __init__(self):
        self.begun, self.released, self.runs = threading.Event(), threading.Event(), 0

    def __call__(self):
        self.runs += 1
        self.begun.set()
        self.released.wait()


@pytest.fixture
def workers():
    yield (made := Workers(mock.Mock()))
    made.stop()


def test_a_worker_that_is_held_holds_up_no_other_and_runs_once_more_for_its_wakes(workers):
    held, other = Held(), mock.Mock(side_effect=[True, True, False])
    workers.wake("held", held)
    assert held.begun.wait(LONG)
    for key, work in (("held", held), ("held", held), ("other", other)):
        workers.wake(key, work)
    assert workers.settle(LONG, lambda key: key == "other") and other.call_count == 3
    assert not workers.settle(0)
    held.released.set()
    assert workers.settle(LONG) and held.runs == 2


def test_work_that_fails_is_tried_again(workers):
    workers.wake("key", work := mock.Mock(side_effect=[BUSY, ValueError(), False]))
    for failing in (True, True, False, False):
        assert workers.settle(LONG) and bool(workers.failing) == failing
        workers.retry()
    assert work.call_count == 3


def test_a_pause_waits_for_what_runs_and_holds_back_the_rest(workers):
    workers.wake("held", held := Held())
    assert held.begun.wait(LONG)
    with pytest.raises(ExpungeError, match="busy"), workers.paused(0, BUSY):
        pass
    held.released.set()
    with workers.paused(LONG, BUSY):
        workers.wake("other", other := mock.Mock(return_value=False))
        assert not workers.settle(0.05) and not other.called
    assert workers.settle(LONG) and other.called


def test_nothing_begins_after_a_stop(workers):
    workers.stop()
    workers.wake("key", work := mock.Mock())
    assert workers.settle(LONG) and not work.called


def test_work_at_once_overlaps_and_all_of_it_ends_before_an_error_is_raised():
    together, ended = threading.Barrier(3, timeout=LONG), []

    def invert(number):
        together.wait()
        ended.append(1 / number)
        return 1 / number

    assert at_once(invert, [4, 1, 4, 2]) == {4: 0.25, 1: 1, 2: 0.5}
    with pytest.raises(ZeroDivisionError):
        at_once(invert, [0, 1, 2])
    assert len(ended) == 5
