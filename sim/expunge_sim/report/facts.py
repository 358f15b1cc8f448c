"""What a simulation's journals add to the report's facts. Times are seconds since the run began."""

from collections import defaultdict

from expunge.vocabulary import RequestState, Verdict
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.report.page import folder_facts
from expunge_operator.report.reading import Overview
from expunge_operator.results import Json
from expunge_sim.report.custody import custody
from expunge_sim.report.pictures import read_pictures
from expunge_sim.report.run_log import RunLog

# The faults that the simulation causes in order to end another.
_MENDING = ("start", "repair")


def gather(folder: OperatorFolder, overview: Overview) -> Json:
    """The JSON that the page's scripts draw, of a run that is finished or not."""
    log = RunLog(folder.path)
    facts, journeys = folder_facts(folder, overview, log.result), _journeys(log)
    changes, spans = _changes(log, journeys), custody(log, overview.register)
    faults = [_stamped(log, event) for event in log.of("fault", "lapse", "log-rewritten")]
    replaced = {event["successor"]: event["model"] for event in log.of("retrained")} | {**overview.successors}
    for each in (each for each in (*spans, *faults) if each.get("model")):
        each["model"] = replaced.get(each["model"], each["model"])
    erasures = sum(not request.correction for _, request in overview.requests())
    attacks = log.result.get("attacks", [])
    for found in (found for found in attacks if "pictures" in found):
        found["pictures"] = read_pictures(folder.path, found["pictures"], erasures)
    return facts | {
        "parties": log.setting["parties"],
        "notices": ["The run is still under way."] * (not log.result),
        "unmet": log.result.get("unmet_expectations", []),
        "on_the_way": _on_the_way(changes, faults, settled=not facts["answer"]["blame"]),
        "grant_states": [[log.when(event), event["grant"], event["state"]] for event in log.of("grant")],
        "models": _models(log, facts["models"]),
        "journeys": journeys,
        "changes": changes,
        "faults": faults,
        "story": [[log.when(event), event["text"]] for event in log.of("told")],
        "custody": spans,
        "training_at": [
            s["party"] for s in spans if s["what"] == "records" and s["model"] and not s["until"]
        ],
        "attacks": attacks,
        **_messages(log),
    }


def _journeys(log: RunLog) -> dict[str, Json]:
    """By request, each state that the controller journalled, as [time, state, reason]."""
    journeys = defaultdict[str, Json](lambda: {"history": [], "changes": []})
    for event in log.of("request", "correction"):
        history = journeys[event["request"]]["history"]
        arrives = not history and event["state"] == RequestState.WAITING
        history.append([log.when(event), event["state"], "" if arrives else event["reason"]])
    return dict(journeys)


def _models(log: RunLog, models: list[Json]) -> list[Json]:
    """Each with its seal, and its drift version by version."""
    named = {model["name"]: dict(model) for model in models}
    for event in (event for event in log.of("seal", "version") if event["model"] in named):
        model = named[event["model"]]
        if event["event"] == "seal":
            model["seal"] = {key: event.get(key) for key in ("passed", "subjects", "reason")}
        elif event["drift"] is not None:
            model.setdefault("drifts", []).append([event["version"], event["drift"]])
    return list(named.values())


def _on_the_way(changes: list[Json], faults: list[Json], *, settled: bool) -> list[str]:
    """A sentence for each sort of trouble that the register no longer shows."""
    failed = sum(
        verdicts[0][0] == Verdict.FAILED for change in changes for _, verdicts, _ in change["audits"]
    )
    failed += sum(fault["event"] == "lapse" for fault in faults)
    staged = sum(fault["by"] is None and fault["fault"] not in _MENDING for fault in faults)
    return [
        *[f"{failed:,} earlier check{'s' * (failed > 1)} failed. All has since been put right."]
        * bool(failed and settled),
        *[f"The simulation caused {staged:,} fault{'s' * (staged > 1)} on the way."] * bool(staged),
    ]


def _stamped(log: RunLog, event: Json) -> Json:
    return {key: value for key, value in event.items() if key != "clock"} | {"time": log.when(event)}


def _changes(log: RunLog, journeys: dict[str, Json]) -> list[Json]:
    """Each order to change a model, with its deliveries and audits. Journeys are told the place of theirs."""
    changes: dict[tuple[str, str], Json] = {}
    for event in log.of("change", "order", "audit"):
        when, action = log.when(event), event.get("action", "erase")
        new = {"place": len(changes), "model": event["model"], "action": action, "time": when}
        change = changes.setdefault((event["model"], event["change"]), new | {"orders": [], "audits": []})
        if event["event"] == "order":
            change["orders"].append([when, event["path"], event["outcome"]])
        elif event["event"] == "audit":
            change["audits"].append([when, event["verdicts"], event["reason"]])
        else:
            for journey in filter(None, map(journeys.get, event["requests"])):
                journey["changes"].append(change["place"])
    return list(changes.values())


def _messages(log: RunLog) -> Json:
    """Each call as [time, caller, callee, method, outcome], the last four as places in `terms`."""
    words: dict[str, int] = {}
    messages = []
    for event in log.of("call"):
        said = (event["caller"] or "unknown", event["by"], event["method"], event["outcome"])
        began = round(log.when(event) - event["seconds"], 4)
        messages.append([began, *(words.setdefault(word, len(words)) for word in said)])
    return {"terms": list(words), "messages": sorted(messages)}
