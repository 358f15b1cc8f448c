"""Running a scenario, in the order of the protocol."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from rich.console import Console

from expunge.data.tables import Table
from expunge.errors import ExpungeError
from expunge.features.images import ImageColumn
from expunge_operator import actions
from expunge_operator.client.sites import FolderSites
from expunge_operator.inputs.examples import Examples
from expunge_operator.inputs.models import populate
from expunge_operator.inputs.new_data import read_test_file
from expunge_operator.inputs.population import Population, read_data
from expunge_operator.inputs.rereading import note_draw
from expunge_operator.inputs.roster import Roster
from expunge_operator.label_kinds import with_kind_for_table
from expunge_operator.leads import with_lead
from expunge_operator.output import console, line
from expunge_operator.plan import Plan
from expunge_operator.results import Json
from expunge_sim.attacks.validation import check_attack
from expunge_sim.client import Client
from expunge_sim.events.attacks import AttackEvent
from expunge_sim.events.faults import RecoverEvent
from expunge_sim.fleets.processes import Fleet
from expunge_sim.folder import RunFolder
from expunge_sim.offsets import note_offsets
from expunge_sim.scenario import Scenario
from expunge_sim.session import RunSession


@contextmanager
def running(
    scenario: Scenario,
    out: Path,
    *,
    table: Table | None = None,
    to: Console | None = None,
    fleet: type[Fleet] = Fleet,
) -> Iterator[RunSession]:
    """Start every party, with nobody enrolled. They stop when the block ends, unless they were detached."""
    RunFolder.check_free(out)
    fleet.prepare(controller=not scenario.custodians)
    to = to or console(quiet=True)
    start = _start_with_custodians if scenario.custodians else _start
    with start(with_lead(scenario), out, table, to, fleet) as session:
        session.say(
            f"Started {len(session.client.fleet.names)} parties, each a process with its own keys and folder."
        )
        yield session


@contextmanager
def _start(
    scenario: Scenario, out: Path, table: Table | None, to: Console, fleet: type[Fleet]
) -> Iterator[RunSession]:
    """Bad input is refused before any folder is made."""
    with to.status("Reading the data"):
        scenario, remarks = with_kind_for_table(scenario, table := table or read_data(scenario.data))
        population = populate(scenario, table)
        _check_attacks(scenario, lambda: population)
        drafted = scenario.with_draft(population.schema, population.left_out)
        test = read_test_file(drafted) or population.table.of_subjects(population.held_out)
        examples = Examples.of(test, population.schema)
    folder = RunFolder.create(out, drafted)
    note_draw(folder, population.draw)
    with Client(folder, population, fleet) as client:
        session = _introduce(client, scenario, to)
        session.results.measuring.examples = examples
        if scenario.features is None:
            _show_schema(session, [*population.omissions(), *remarks])
        with session.working("Starting the parties"):
            client.fleet.start()
        yield session


@contextmanager
def _start_with_custodians(
    scenario: Scenario, out: Path, table: Table | None, to: Console, fleet: type[Fleet]
) -> Iterator[RunSession]:
    """Only a site can find out that its file is bad, and the new folder is then taken away again."""
    with ExitStack() as running:
        with _removed_on_bad_input(out), ExitStack() as starting:
            with to.status("Dividing the data"):
                divided = (table or read_data(scenario.data)) if scenario.data.at_sites else None
                if divided and divided.labels == divided.subjects:
                    # The label is the person, which the sites' lists of ids would not show.
                    data = scenario.data.model_copy(update={"holdout": 0})
                    scenario = scenario.model_copy(update={"data": data})
                folder = RunFolder.create(out, scenario, divided)
            client = starting.enter_context(Client(folder, None, fleet))
            session, sites = _introduce(client, scenario, to), cast(FolderSites, client.sites)
            with session.working("Starting the sites"):
                client.fleet.start(*(name for name in client.fleet.names if name != scenario.controller.name))
            fleet.prepare(controller=True)
            left_out = actions.agree_on_schema(session, sites, scenario)
            if scenario.features is None:
                _show_schema(session, left_out, " at the sites")
            if test := read_test_file(folder.scenario):
                session.results.measuring.examples = Examples.of(test, folder.schema)
            with session.working("Starting the controller"):
                client.fleet.start()
                sites.check()
            _check_attacks(scenario, lambda: client.population)
            running.push(starting.pop_all())
        yield session


def draft_at_sites(scenario: Plan, to: Console) -> tuple[Plan, Roster, list[str]]:
    """Start only the sites, in a temporary folder, and return the scenario with what they draft.

    It comes with who is at the sites, and a line for each column that is left out or in doubt.
    """
    with TemporaryDirectory() as out, Client(RunFolder.create(Path(out), scenario)) as client:
        session, sites = RunSession(client, to), cast(FolderSites, client.sites)
        with session.working("Starting the sites"):
            client.fleet.start(*sites.names)
        left_out = actions.agree_on_schema(session, sites, scenario)
        drafted = client.folder.scenario
        decided = scenario.model_copy(update={"models": drafted.models})
        return decided.with_draft(client.folder.schema, drafted.data.left_out or ()), sites.roster, left_out


@contextmanager
def _removed_on_bad_input(out: Path) -> Iterator[None]:
    existed = out.exists()
    try:
        yield
    except ExpungeError as error:
        if not error.transient and out.exists():
            for path in out.iterdir() if existed else [out]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def _check_attacks(scenario: Scenario, population: Callable[[], Population]) -> None:
    for event in scenario.events:
        if isinstance(event, AttackEvent):
            erased = len(event.named_subjects()) + event.random
            check_attack(event, erased, scenario.all_models(), population())


def _introduce(client: Client, scenario: Scenario, to: Console) -> RunSession:
    session = RunSession(client, to, scenario.events)
    session.results.note_setting()
    session.say(scenario.title)
    if scenario.description:
        session.say(scenario.description.strip())
    to.print()
    return session


@contextmanager
def temporary(scenario: Scenario, table: Table | None, fleet: type[Fleet]) -> Iterator[RunSession]:
    """As `running`, in a folder that is deleted afterwards."""
    with TemporaryDirectory() as out, running(scenario, Path(out), table=table, fleet=fleet) as session:
        yield session


def play(session: RunSession) -> Json:
    """Set up, play the events, and write result.json, whose content is returned."""
    actions.set_up(session)
    if any(isinstance(event, RecoverEvent) and event.everyone for event in session.events):
        note_offsets(session.client)
    for place, event in enumerate(session.events, 1):
        event.play(session, place)
    session.client.fleet.start(session.client.folder.directory.controller.name)
    session.client.settle()
    return session.results.write(session.unmet)


def _show_schema(session: RunSession, omissions: list[str], where: str = "") -> None:
    folder = session.client.folder
    schema, path = folder.schema, folder.path / "scenario.toml"
    images = any(isinstance(column, ImageColumn) for column in schema.columns)
    source = where + " from people who are not trained on" * (not (schema.drafted_from_subjects or images))
    size = f"{len(schema.columns)} columns as {schema.layout.width:,} features"
    size += (
        f" and {schema.expansion.crosses:,} crosses" if schema.expansion and schema.expansion.crosses else ""
    )
    session.say(f"Drafted a public schema{source}, {size}: {path}")
    described = [] if folder.scenario.data.bundled else schema.describe()
    lines = described[:20] + [f"and {len(described) - 20} more"] * (len(described) > 20)
    for text in (*lines, *omissions):
        line(session.out, f"  {text}")
