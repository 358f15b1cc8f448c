"""Running simulations from tests: as real processes, or in threads where only the protocol matters."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from expunge.data.bundled import bundled_table
from expunge.noise import Seeded, drawing_from
from expunge_operator import actions
from expunge_operator.client import sites
from expunge_sim import harness
from expunge_sim.fleets.processes import Fleet
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.offsets import note_offsets
from expunge_sim.scenario import Scenario

COMMAND = Path(sys.executable).parent / "expunge"
bundled = cache(bundled_table)
# Sites that are threads share this process's seeded noise, so they take turns. A command asks them at once.
sites.at_once = lambda ask, names: {name: ask(name) for name in names}


def expunge(*arguments, code=0, **options):
    """Run the installed command, check its exit code, and return the finished process."""
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def listing_imports():
    """An environment in which Python lists on standard error what it imports, for `imported`."""
    return os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(errors):
    """The modules that a process has listed, with the packages that they are in."""
    names = [
        line.rpartition("|")[2].strip() for line in errors.splitlines() if line.startswith("import time")
    ]
    return {".".join(name.split(".")[:depth]) for name in names for depth in range(1, name.count(".") + 2)}


def result_in(folder):
    return json.loads((folder / "result.json").read_text())


def scenario(processors=("a",), data=None, **settings):
    """A small scenario: 120 breast cancer patients, and one processor unless others are named."""
    plans = [{"name": plan} if isinstance(plan, str) else plan for plan in processors]
    data = {"bundled": "breast-cancer", "limit": 120, "holdout": 0} | (data or {})
    if data.get("path"):
        del data["bundled"]
    return Scenario.parse({"processors": plans, "data": data} | settings, "the test's scenario")


@contextmanager
def started(folder, plan=None, *, processes=False, table=None, **settings):
    """The stage of a simulation whose parties are up, with nobody enrolled. Its draft is seeded."""
    plan = plan or scenario(**settings)
    table = table or (bundled(plan.data.bundled) if plan.data.bundled else None)
    with ExitStack() as stack:
        with drawing_from(Seeded(0)):
            fleet = Fleet if processes else ThreadFleet
            stage = stack.enter_context(harness.running(plan, folder, table=table, fleet=fleet))
        yield stage


@contextmanager
def trained(folder, plan=None, **settings):
    """The client of a simulation that has enrolled, trained, sealed and deleted."""
    with started(folder, plan, **settings) as stage:
        actions.set_up(stage)
        assert stage.unmet == []
        note_offsets(stage.client)
        yield stage.client


def verdicts(request):
    return {finding.model: finding.verdict for finding in request.findings}
