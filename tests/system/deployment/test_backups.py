"""The commands in docs/guides/recovery.md, run as they are written, on each host of a deployment."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from checkout import ROOT
from expunge.errors import InputError
from expunge.runtime.config import Directory
from expunge.vocabulary import Role
from expunge_sim.client import Client
from expunge_sim.fleets.launch import build
from mishaps import assert_nobody_is_blamed, assert_serves
from simulations import COMMAND

PAGE = (ROOT / "docs" / "guides" / "recovery.md").read_text()
BACK_UP, RESTORE = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_the_documented_backup_and_restore(hosts, free_address, disk):
    def start(name):
        server = build(Role(dict(hosts.parties)[name]), hosts.folder(name) / "party.toml")
        server.start()
        running[name].callback(server.party.close)
        running[name].callback(server.stop)

    def shell(commands, name):
        environment = os.environ | {"PATH": f"{COMMAND.parent}:{os.environ['PATH']}"}
        script = commands.replace("site-1", hosts.folder(name).name)
        subprocess.run(["bash", "-ec", script], cwd=hosts.host(name), env=environment, check=True)

    def erase():
        erased.append(str(len(erased) + 1))
        hosts.run("erase", desk, erased[-1])

    hosts.lay_out(lambda name: ["--address", free_address()])
    desk, erased = hosts.folder("desk"), []
    with ExitStack() as stack:
        running = {name: stack.enter_context(ExitStack()) for name, _ in hosts.parties}
        for name in running:
            start(name)
        hosts.run("set-up", desk)
        client = stack.enter_context(Client(desk))
        client.folder.party = hosts.folder
        for name in ("controller", "auditor", "north"):
            running[name].close()
            shell(BACK_UP, name)
            start(name)
            erase()
            running[name].close()
            if disk == "lost":
                shutil.rmtree(hosts.folder(name))
            shutil.copy(hosts.ca / "directory.bundle.toml", hosts.host(name))
            shell(RESTORE, name)
            start(name)
            erase()
            assert_serves(client, [s for s in client.population.members if s not in erased], ["model"])
            assert_nobody_is_blamed(client)
            assert name in [
                trouble["party"] for trouble in json.loads(hosts.run("status", desk, "--json"))["troubles"]
            ]
        certificates = sorted((desk / "certificates").iterdir())
        assert len(certificates) == len(erased)
        hosts.run("verify", *certificates, "--trust", desk / "auditor.pub")


def test_a_changed_key_in_the_directory_is_not_held_against_its_owner(hosts, free_address):
    hosts.lay_out(lambda name: ["--address", free_address()])
    home = hosts.folder("auditor")
    build(Role.AUDITOR, home / "party.toml").party.close()
    text = (home / "directory.toml").read_text()
    key = base64.b64encode(Directory.load(home / "directory.toml").controller.signing_keys[0]).decode()
    (home / "directory.toml").write_text(text.replace(key, "AB"[key[0] == "A"] + key[1:]))
    with pytest.raises(InputError, match=r"directory\.toml is damaged"):
        build(Role.AUDITOR, home / "party.toml")
    hosts.publish("auditor")
    build(Role.AUDITOR, home / "party.toml").party.close()
