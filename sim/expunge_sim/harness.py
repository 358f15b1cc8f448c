"""Running a scenario, in the order of the protocol."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from expunge.data.tables import Table, read_table
from expunge_operator import actions
from expunge_operator.inputs.examples import Examples
from expunge_operator.inputs.models import populate
from expunge_operator.inputs.population import Population
from expunge_operator.inputs.rereading import note_draw
from expunge_operator.output import console, line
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
    to = to or console(quiet=True)
    with to.status("Reading the data"):
        population = populate(scenario, table)
        for event in scenario.events:
            if isinstance(event, AttackEvent):
                erased = len(event.named_subjects()) + event.random
                check_attack(event, erased, scenario.all_models(), population)
        plan = scenario.data
        if plan.test:
            test = read_table(plan.test, label=plan.label, options=plan.read)
        else:
            test = population.table.of_subjects(population.held_out)
        examples = Examples.of(test, population.schema)
    folder = RunFolder.create(out, scenario.model_copy(update={"features": population.schema}))
    note_draw(folder, population)
    with Client(folder, population, fleet) as client:
        session = RunSession(client, to, scenario.events)
        session.results.examples = examples
        session.results.note_setting()
        session.say(scenario.title)
        if scenario.description:
            session.say(scenario.description.strip())
        to.print()
        if scenario.features is None:
            _show_schema(session, population, full=plan.path is not None)
        with session.working("Starting the parties"):
            client.fleet.start()
        session.say(
            f"Started {len(client.fleet.names)} parties, each a process with its own keys and folder."
        )
        yield session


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


def _show_schema(session: RunSession, population: Population, *, full: bool) -> None:
    schema, path = population.schema, session.client.folder.path / "scenario.toml"
    outsiders = not (schema.drafted_from_subjects or population.table.images)
    source = " from people who are not trained on" * outsiders
    size = f"{len(schema.columns)} columns as {schema.layout.width:,} features"
    session.say(f"Drafted a public schema{source}, {size}: {path}")
    described = schema.describe() if full else []
    lines = described[:20] + [f"and {len(described) - 20} more"] * (len(described) > 20)
    for text in (*lines, *population.omissions()):
        line(session.out, f"  {text}")
