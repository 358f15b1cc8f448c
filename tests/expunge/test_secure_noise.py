"""Outside the tests, which fix it, noise comes from the operating system."""

import subprocess
import sys

DRAW = """
import os
from expunge.noise import source
os.urandom = lambda count: b"x" * count
print(source().random_bytes(4))
"""


def test_the_default_source_is_the_operating_systems():
    assert subprocess.check_output([sys.executable, "-c", DRAW], text=True).strip() == "b'xxxx'"
