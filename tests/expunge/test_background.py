import os
import sys

import pytest

from expunge.background import NICENESS, giving_way, in_background, in_foreground
from expunge.errors import InputError


def priority():
    return os.nice(0), sys.getswitchinterval()


def test_work_in_the_background_gives_way_and_leaves_its_caller_as_it_was():
    niceness, interval = priority()
    lowered, quicker = in_background(priority)()
    assert lowered == min(niceness + NICENESS, 19) and quicker < 0.001
    assert giving_way(priority)() == (niceness, quicker)
    assert priority() == (niceness, pytest.approx(interval, abs=2e-6))


def test_its_error_reaches_the_caller():
    def refuse(text):
        raise InputError(text)

    with pytest.raises(InputError, match="no such thing"):
        in_background(refuse)(text="no such thing")
    with pytest.raises(InputError, match="nor this"):
        in_background(in_foreground)(lambda: refuse("nor this"))


def test_it_can_have_something_done_at_the_usual_priority():
    assert in_background(in_foreground)(lambda: os.nice(0)) == in_foreground(lambda: os.nice(0)) == os.nice(0)
