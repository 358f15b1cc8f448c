"""`wayward.py HABIT NOTES CONFIG`: a processor that has a child, hangs on Delegate and crashes on Notify.

One that `clings` ignores SIGTERM, as does its child. Both process ids are added to the notes.
"""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from expunge.vocabulary import Role
from expunge_sim.fleets.launch import build

if __name__ == "__main__":
    habit, notes, config = sys.argv[1:]
    signal.signal(signal.SIGTERM, signal.SIG_IGN if habit == "clings" else signal.SIG_DFL)
    child = subprocess.Popen(["sleep", "600"])
    server = build(Role.PROCESSOR, Path(config))
    server.servicer.Notify = lambda *_: (print("out of \x1b[31mluck", flush=True), os._exit(3))
    server.servicer.Delegate = lambda *_: threading.Event().wait()
    server.start()
    with Path(notes).open("a") as file:
        print(os.getpid(), child.pid, file=file)
    threading.Event().wait()
