"""The tutorial's commands work as printed, and say what it says they do."""

import os
import re
import subprocess

from checkout import ROOT
from simulations import COMMAND, expunge

PAGE = (ROOT / "docs" / "guides" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


def test_it_leads_from_a_table_to_a_verified_certificate(tmp_path):
    environment = os.environ | {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}
    script = ["bash", "-e", "-c", "".join(blocks("sh"))]
    done = subprocess.run(script, cwd=tmp_path, env=environment, capture_output=True, text=True)
    if done.returncode and (tmp_path / "run").exists():
        expunge("down", tmp_path / "run")
    assert done.returncode == 0, done.stdout + done.stderr
    assert blocks("text") and [said for said in blocks("text") if said not in done.stdout] == []
    assert "2 people were forgotten." in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
