"""The commands of the guides that end in a certificate work as printed, and say what the guides say."""

import os
import re
import subprocess

from checkout import ROOT
from simulations import COMMAND, expunge, result_in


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


def test_it_leads_from_a_table_to_a_verified_certificate(tmp_path):
    follow("tutorial.md", tmp_path)
    assert "2 people were forgotten." in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_the_guide_for_sites_leads_from_three_files_to_one(tmp_path):
    follow("sites.md", tmp_path)
    result = result_in(tmp_path / "run")
    assert [each["site"] for each in result["custody"]["custodians"]] == ["north", "south", "west"]
    assert [(model["masked"], model["exposure"]) for model in result["models"]] == [(True, None)]
    assert [found["verdict"] for found in result["requests"][0]["verdicts"]] == ["verified"]
