"""Running a scenario, in the order of the protocol."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from expunge_sim.attacks.fitness import check_attack
from expunge_sim.client import Client
from expunge_sim.data.tables import Table, read_table
from expunge_sim.events.attacks import Attack
from expunge_sim.events.operations import DeleteRecords, finish_model, make_grant, make_model
from expunge_sim.fleet import Fleet
from expunge_sim.folder import RunFolder
from expunge_sim.population import Population, populate
from expunge_sim.rereading import note_draw
from expunge_sim.results import Examples, Json, Results
from expunge_sim.scenario import EVALUATION, Scenario
from expunge_sim.stage import Stage, console, printable


@contextmanager
def running(
    scenario: Scenario,
    out: Path,
    *,
    table: Table | None = None,
    to: Console | None = None,
    fleet: type[Fleet] = Fleet,
) -> Iterator[Stage]:
    """Start every party, with nobody enrolled. They stop when the block ends, unless they were detached."""
    RunFolder.check_free(out)
    to = to or console(quiet=True)
    with to.status("Reading the data"):
        population = populate(scenario, table)
        for event in scenario.events:
            if isinstance(event, Attack):
                erased = len(event.named_subjects()) + event.random
                check_attack(event, erased, scenario.all_models(), population)
        plan = scenario.data
        test = plan.test and read_table(plan.test, label=plan.label, options=plan.read)
        examples = Examples.of(test, population.schema) if test else Examples.held_out(population)
    folder = RunFolder.create(out, scenario.model_copy(update={"features": population.schema}))
    note_draw(folder, population)
    with Client(folder, population, fleet) as client:
        stage = Stage(client, Results(client), to)
        stage.results.examples = examples
        stage.results.note_setting()
        stage.say(scenario.title)
        if scenario.description:
            stage.say(scenario.description.strip())
        to.print()
        if scenario.features is None:
            _show_schema(stage, population, full=plan.path is not None)
        with stage.working("Starting the parties"):
            client.fleet.start()
        stage.say(f"Started {len(client.fleet.names)} parties, each a process with its own keys and folder.")
        yield stage


def enrol(stage: Stage) -> None:
    """Enrol everyone in the data who has never been enrolled."""
    client, population = stage.client, stage.client.population
    with stage.working("Enrolling", len(population.members) + len(population.held_out)) as advance:
        client.enrol(population.members, progress=advance)
        client.enrol(population.held_out, [EVALUATION], progress=advance)
    held = f", and {len(population.held_out):,} only to measuring accuracy" if population.held_out else ""
    stage.say(f"{len(population.members):,} subjects consent to training{held}.")


def set_up(stage: Stage) -> None:
    """Enrol, grant, train, seal and delete. It goes on from wherever the controller says that it stopped."""
    client, scenario = stage.client, stage.client.folder.scenario
    register = client.register()
    made = {model.spec.name for model in register.models} & {plan.name for plan in scenario.models}
    if not (made or register.HasField("deletion")):
        enrol(stage)
        ended = {each.grant.grant_id for each in register.grants if each.state in ("revoked", "expired")}
        for grant in (grant for grant in scenario.all_grants() if grant.grant_id not in ended):
            if scenario.grants is None:
                client.grant(grant)
            else:
                make_grant(stage, grant)
    for plan in scenario.models:
        if plan.name in {model.spec.name for model in client.register().models}:
            finish_model(stage, plan)
        else:
            make_model(stage, plan)
    if not (scenario.keep_records or client.register().HasField("deletion")):
        DeleteRecords(do="delete-records").play(stage, 0)


def play(stage: Stage) -> Json:
    """Set up, play the events, and write the result."""
    set_up(stage)
    for place, event in enumerate(stage.client.folder.scenario.events, 1):
        event.play(stage, place)
    stage.client.fleet.start(stage.client.folder.directory.controller.name)
    stage.client.settle()
    return stage.results.write(stage.unmet)


def _show_schema(stage: Stage, population: Population, *, full: bool) -> None:
    schema, path = population.schema, stage.client.folder.path / "scenario.toml"
    outsiders = not (schema.drafted_from_subjects or population.table.images)
    source = " from people who are not trained on" * outsiders
    size = f"{len(schema.columns)} columns as {schema.layout.width:,} features"
    stage.say(f"Drafted a public schema{source}, {size}: {path}")
    described = schema.describe() if full else []
    lines = described[:20] + [f"and {len(described) - 20} more"] * (len(described) > 20)
    for text in (*lines, *population.omissions()):
        stage.out.print(printable(f"  {text}"), soft_wrap=True)
