"""Each fault of a command or a disk does what it says. The chaos scenario tests what Expunge makes of it."""

import numpy as np
import pytest

from expunge.errors import InputError
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.events import commands, disks
from expunge_sim.faults.backups import RestoreMethod
from expunge_sim.faults.commands import CommandFault, start_command
from expunge_sim.faults.damage import PATTERNS, DamageType, choose_file, damage
from expunge_sim.faults.fleet import FaultyFleet
from simulations import bundled, scenario


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    plan, folder = scenario(data={"limit": 20}), tmp_path_factory.mktemp("disks") / "run"
    with harness.running(plan, folder, table=bundled("breast-cancer"), fleet=FaultyFleet) as stage:
        actions.set_up(stage)
        yield stage
    assert not (folder / "harness" / "backups").exists()


def contents(home):
    return {str(path.relative_to(home)): path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("fault", "code"), [(CommandFault.KILL, None), (CommandFault.INTERRUPT, 130), (CommandFault.FULL_DISK, 2)]
)
def test_a_fault_stops_a_command_and_only_that_one(stage, fault, code):
    result = stage.client.folder.path / "result.json"
    arguments = ["status", str(stage.client.folder.path)]
    result.unlink(missing_ok=True)
    ended = start_command(arguments, fault, 0).wait()
    assert (ended.code, bool(ended.struck), result.exists()) == (code, True, False), ended.output
    ended = start_command(arguments, fault, 1_000).wait()
    assert (ended.code, ended.struck, result.exists()) == (0, None, True), ended.output


def test_a_command_that_fails_with_no_fault_is_not_as_expected(stage):
    commands.CommandEvent(do="command", run="erase", subjects=("nobody",)).play(stage, 1)
    assert "`expunge erase` exited with 2" in stage.unmet.pop()


@pytest.mark.parametrize("method", RestoreMethod)
def test_a_restore_puts_back_what_its_method_says(stage, method):
    client, fleet, home = stage.client, stage.client.fleet, stage.client.folder.party("a")
    fleet.stop("a")
    fleet.back_up()
    earlier = contents(home)
    fleet.start("a")
    assert client.erase(stage.draw(1)[0]).state == "erased"
    fleet.stop("a")
    fleet.back_up()
    later = contents(home)
    fleet.backups.restore("a", fleet.backups.count - 1, method)
    if method is RestoreMethod.DOCUMENTED:
        earlier = {name: data for name, data in earlier.items() if not name.startswith(("keys/", "blobs/"))}
        earlier |= {name: data for name, data in later.items() if name.startswith(("keys/", "blobs/"))}
    assert contents(home) == earlier != later
    fleet.backups.restore("a", fleet.backups.count, RestoreMethod.WHOLE)
    fleet.start("a")


def test_the_seed_decides_the_file_and_any_file_may_be_chosen(stage):
    folder = stage.client.folder.path
    chosen = [choose_file(np.random.default_rng(seed), folder, PATTERNS) for seed in (*range(300), 0)]
    assert chosen[0] == chosen[-1]
    assert {"blobs", "keys", "identity", "subjects", "harness", "run"} <= {p.parent.name for p in chosen}


def test_each_harm_changes_the_file(tmp_path):
    harms = set()
    for seed in range(20):
        (path := tmp_path / "file").write_bytes(b"sound" * 10)
        harms.add(damage(np.random.default_rng(seed), path))
        assert path.read_bytes() != b"sound" * 10
    assert harms == set(DamageType)


@pytest.mark.parametrize("pattern", ["../*", "/*", "parties/../../*", "."])
def test_damage_stays_inside_the_run(pattern):
    with pytest.raises(InputError, match="inside the run's folder"):
        disks.DamageEvent.parse({"do": "damage", "files": [pattern]}, "the event")
