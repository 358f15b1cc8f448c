"""The command that attacks a model before and after an erasure."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.errors import InputError
from expunge_cli import options
from expunge_cli.kind_option import KindOption
from expunge_cli.options import AsJson, assignments, read_options
from expunge_cli.simulation import runs
from expunge_sim.attacks.plan import AVERAGED, AttackName
from expunge_sim.scenario import Scenario, resolve

# How many are erased if nobody is named: enough for an interval that can exclude chance.
DRAWN = {
    AttackName.MEMBERSHIP: 50,
    AttackName.ATTRIBUTE: 50,
    AttackName.INVERSION: 1,
    AttackName.VERSIONS: 8,
    AttackName.LEFTOVER: 8,
    AttackName.DIFFERENCING: 30,
    AttackName.IDENTIFICATION: 30,
    AttackName.AVERAGING: 2 * (AVERAGED - 1) + 20,
    AttackName.STORED: 8,
}
# With less, a model of pixels fits their noise, and only a matcher can tell who its pictures are of.
PICTURES_L2 = 100


def attack(
    method: Annotated[AttackName, typer.Argument(case_sensitive=False, help="The attack.")],
    source: runs.Source,
    out: runs.Out,
    label: options.Label = None,
    subject: options.SubjectColumn = None,
    erase: runs.EraseIds = None,
    random: Annotated[
        int | None, typer.Option(min=1, help="Erase this many at random. The default suits the attack.")
    ] = None,
    column: Annotated[str | None, typer.Option(help="For attribute: the column to guess.")] = None,
    show_erased: Annotated[
        bool,
        typer.Option("--show-erased", help="For inversion: keep the erased people's pictures in the report."),
    ] = False,
    epsilon: Annotated[float, typer.Option(help="The ε of the private model that is compared.")] = 1.0,
    seed: runs.Seed = None,
    model: KindOption = None,
    settings: options.SettingsOption = None,
    read: options.Read = None,
    as_json: AsJson = False,
) -> None:
    """Train, attack, erase and attack again, in place of any events that SOURCE has."""
    if (method is AttackName.ATTRIBUTE) != (column is not None):
        raise InputError(
            "the attribute attack needs --column, the column to guess, and no other attack takes it"
        )
    data: dict[str, object] = {"label": label, "subject": subject, "read": read_options(read)}
    chosen, description = assignments(settings), ""
    if method is AttackName.INVERSION and Path(source).is_dir():
        # Each folder is a class, so anyone held out would simply be missing from the model.
        data["holdout"] = 0
        chosen = {"l2": PICTURES_L2} | chosen
        description = f"Everyone is trained on, with l2 = {chosen['l2']}."
    values = resolve(source, data, seed=seed, kind=model, settings=chosen).model_dump(by_alias=True)
    event = {
        "do": "attack",
        "attacks": [method],
        "subjects": list(dict.fromkeys(name.strip() for name in erase or ())),
        "random": random or (0 if erase else DRAWN[method]),
        "column": column,
        "epsilon": epsilon,
        "show_erased": show_erased,
    }
    title = f"The {method} attack on {Path(source).resolve().name}, before and after an erasure"
    values |= {"title": title, "description": description, "events": [event]}
    runs.play(Scenario.parse(values, source), out, as_json=as_json)
