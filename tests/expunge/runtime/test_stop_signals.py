import subprocess
import sys

# As a user's estimator might, inside a party: it ends a fork at once, and leaves a pool.
PROGRAM = """
import multiprocessing, os, signal, time
from unittest import mock
from expunge.runtime.server import serve
from expunge.runtime.worker import begin

def fit():
    forking = multiprocessing.get_context("fork")
    for _ in range(20):
        (child := forking.Process(target=time.sleep, args=[20])).start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    with forking.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def work():
    try:
        fit()
        print("fitted", flush=True)
    finally:
        os.kill(os.getpid(), signal.SIGTERM)

serve(mock.Mock(stop=lambda: print("stopped", flush=True)), lambda: begin(work))
"""


def test_a_signal_to_a_fork_of_a_party_ends_the_fork_and_not_the_party():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["fitted", "stopped"]
