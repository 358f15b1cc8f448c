"""Running a guide's commands as they are printed."""

import os
import re
import subprocess

from checkout import ROOT
from simulations import COMMAND, expunge


def follow(guide, folder):
    page = (ROOT / "docs" / "guides" / guide).read_text(encoding="utf-8")
    commands, sayings = (
        re.findall(rf"^```{sort}\n(.*?)\n```", page, re.DOTALL | re.MULTILINE) for sort in ("sh", "text")
    )
    environment = os.environ | {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}
    script = ["bash", "-e", "-c", "\n".join(commands)]
    done = subprocess.run(script, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode and (folder / "run").exists():
        expunge("down", folder / "run")
    assert done.returncode == 0, done.stdout + done.stderr
    assert sayings and [said for said in sayings if said not in done.stdout] == []
