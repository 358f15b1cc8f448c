"""All that the page shows, as JSON. Times are seconds since the run began."""

from collections import defaultdict
from pathlib import Path

from expunge.runtime.clock import day_of
from expunge.vocabulary import Ground, RequestState, article
from expunge_operator.results import Json
from expunge_sim.report.answer import answer
from expunge_sim.report.certificates import check_certificates
from expunge_sim.report.custody import custody
from expunge_sim.report.pictures import read_pictures
from expunge_sim.report.run_log import RunLog


def gather(folder: Path) -> Json:
    """Read a run's folder, finished or not, into the JSON that the page's scripts draw."""
    log = RunLog(folder)
    setting, requests, models = log.setting, _requests(log), _models(log)
    changes = _changes(log, {request["id"]: request for request in requests})
    certificates = check_certificates(folder, requests)
    attacks = log.result.get("attacks", [])
    for found in attacks:
        if "pictures" in found:
            found["pictures"] = read_pictures(folder, found["pictures"], len(requests))
    return {
        "format": 1,
        **{key: setting[key] for key in ("title", "description", "parties", "tolerance", "privacy_budget")},
        "date": log.result.get("date") or day_of(setting["clock"]),
        "finished": bool(log.result),
        "answer": answer(requests, certificates),
        "alarm": log.result.get("log_alarm"),
        "unmet": log.result.get("unmet_expectations", []),
        "articles": {ground: article(ground) for ground in Ground},
        "grants": [_stamped(log, event) for event in log.of("grant")],
        "models": models,
        "requests": requests,
        "changes": changes,
        "certificates": certificates,
        "faults": [_stamped(log, e) for e in log.of("fault", "lapse", "log-rewritten")],
        "story": [[log.when(event), event["text"]] for event in log.of("told")],
        "custody": custody(log),
        "could_read": log.result.get("custody", {}).get("could_read", []),
        "attacks": attacks,
        **_messages(log),
    }


def _stamped(log: RunLog, event: Json) -> Json:
    return {key: value for key, value in event.items() if key != "clock"} | {"time": log.when(event)}


def _requests(log: RunLog) -> list[Json]:
    """The result's requests, overruled by whatever the controller has recorded since."""
    history: defaultdict[str, list[Json]] = defaultdict(list)
    for event in log.of("request"):
        history[event["request"]].append(event)
    known = {request["id"]: request for request in log.result.get("requests", ())}
    for request_id, events in history.items():
        last, request = events[-1], known.get(request_id, {})
        if request.get("state") != last["state"] and last["time"] > log.result.get("written", 0):
            blank: Json = {"subject": None, "purposes": [], "retained": {}}
            verdicts = [{"model": m, "processor": p, "verdict": v} for m, p, v in last["verdicts"]]
            latest = {key: last[key] for key in ("state", "reason", "ground", "started_by")}
            latest |= {"id": request_id, "certificate": None, "verdicts": verdicts}
            known[request_id] = blank | {"received": day_of(events[0]["clock"])} | request | latest
    requests = []
    for request_id, request in known.items():
        states = [[log.when(e), e["state"], e["reason"]] for e in history[request_id]]
        if states and states[0][1] == RequestState.WAITING:
            states[0][2] = ""
        verdicts = [{k: v for k, v in found.items() if v is not None} for found in request["verdicts"]]
        left = set(log.setting["purposes"]) - set(request["purposes"] or log.setting["purposes"])
        partial = bool(left or request["retained"])
        requests.append(
            request | {"verdicts": verdicts, "history": states, "changes": [], "partial": partial}
        )
    return requests


def _models(log: RunLog) -> list[Json]:
    models: dict[str, Json] = {}
    for event in log.of("model"):
        told = {key: event[key] for key in ("sites", "purpose", "relation", "source", "kind", "audit")}
        models[event["model"]] = told | {"name": event["model"], "processor": event["holder"]}
    for model in log.result.get("models", ()):
        models[model["name"]] = models.get(model["name"], {}) | model
    for event in log.of("seal", "version", "retired"):
        model = models.setdefault(event["model"], {"name": event["model"]})
        if event["event"] == "seal":
            model["seal"] = {key: event.get(key) for key in ("passed", "subjects", "reason")}
        elif event["event"] == "retired":
            model |= {"state": "retired", "reason": event["reason"]}
        elif event["drift"] is not None:
            model.setdefault("drifts", []).append([event["version"], event["drift"]])
    return list(models.values())


def _changes(log: RunLog, requests: dict[str, Json]) -> list[Json]:
    """Each order to change a model, with its deliveries and audits. Requests are told the place of theirs."""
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
            for request in filter(None, map(requests.get, event["requests"])):
                request["changes"].append(change["place"])
    return list(changes.values())


def _messages(log: RunLog) -> Json:
    """Each call as [time, caller, callee, method, outcome], the last four as places in `words`."""
    words: dict[str, int] = {}
    messages = []
    for event in log.of("call"):
        said = (event["caller"] or "unknown", event["by"], event["method"], event["outcome"])
        began = round(log.when(event) - event["seconds"], 4)
        messages.append([began, *(words.setdefault(word, len(words)) for word in said)])
    return {"words": list(words), "messages": sorted(messages)}
