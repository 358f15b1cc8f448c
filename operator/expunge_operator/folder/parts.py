"""Who is late, named by an event, held out or public, as a folder without kits notes it: by name, not id."""

from collections.abc import Callable, Iterable
from typing import Any

from expunge_operator.plan import Plan

Naming = Callable[[str], str]


def without_ids(scenario: Plan) -> Plan:
    """The scenario with no subject in it. Of its events, only the models bear on a deployment."""
    events = (
        {k: v for k, v in event.items() if k != "say"} for event in scenario.events if event["do"] == "model"
    )
    data = scenario.data.model_copy(update={"late": ()})
    return scenario.model_copy(update={"data": data, "events": tuple(events)})


def named_in(scenario: Plan, name: Naming) -> dict[str, Any]:
    """The parts that `without_ids` takes out."""
    return by_name({"late": list(scenario.data.late), "named": scenario.named_subjects()}, name)


def by_name(parts: dict[str, Any], name: Naming) -> dict[str, Any]:
    """With names in place of the ids in each list."""
    return {key: list(map(name, value)) if isinstance(value, list) else value for key, value in parts.items()}


def by_id(parts: dict[str, Any], subjects: Iterable[str], name: Naming) -> dict[str, Any]:
    """With ids in place of the names in each list, and without those who are not among `subjects`."""
    ids = {name(subject): subject for subject in subjects}
    return {
        key: [ids[each] for each in value if each in ids] if isinstance(value, list) else value
        for key, value in parts.items()
    }


def with_ids(scenario: Plan, parts: dict[str, Any]) -> Plan:
    """A scenario that names the subjects of these parts again."""
    data = scenario.data.model_copy(update={"late": (*scenario.data.late, *parts.get("late", ()))})
    events = (*scenario.events, {"do": "access", "subjects": parts.get("named", ())})
    return scenario.model_copy(update={"data": data, "events": events})
