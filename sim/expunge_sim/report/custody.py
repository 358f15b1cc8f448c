"""Who held which data when, from each party's own record of what it took and destroyed."""

from expunge.v1 import Register
from expunge_operator.results import Json
from expunge_sim.report.run_log import RunLog

# A journal's events that begin or end a span, each with what the span is of. A custodian's parts are its
# raw records. An erasure destroys one subject's part, and so ends no span.
_BEGINS = {"parts": "records", **{what: what for what in ("records", "commitments", "model", "snapshot")}}
_ENDS = {"encoded records": "records", **{what: what for what in ("records", "model", "snapshot")}}


def custody(log: RunLog, register: Register) -> list[Json]:
    """A span for each thing held. `versions` has the times at which one version replaced another."""
    custodians = dict.fromkeys(event["by"] for event in log.of("holds") if event["what"] == "parts")
    spans = [_span((site, "file", None), 0) for site in custodians]
    held: dict[tuple[str, str, str | None], Json] = {}
    for event in log.of("holds", "destroyed", "started", "stopped"):
        when, party = log.when(event), event["by"]
        if event["event"] in ("started", "stopped"):
            # A site has its training records in memory only, so they end with its process.
            for key in [key for key in held if key[:2] == (party, "records") and key[2]]:
                held.pop(key)["until"] = when
            continue
        if not (what := (_BEGINS if event["event"] == "holds" else _ENDS).get(event["what"])):
            continue
        key = (party, what, event.get("model"))
        if event["event"] == "destroyed":
            held.pop(key, {})["until"] = when
            continue
        if key not in held:
            spans.append(held.setdefault(key, _span(key, when)))
        span = held[key]
        if span.setdefault("version", event.get("version")) != event.get("version"):
            span["version"] = event["version"]
            span["versions"].append(when)
        span["count"] = event.get("rows", span["count"] + event.get("subjects", 0))
    return spans + _spared(register, spans) + _escrow(register, spans)


def _span(key: tuple[str, str, str | None], start: float, count: int = 0) -> Json:
    about = dict(zip(("party", "what", "model"), key, strict=True))
    return about | {"from": start, "until": None, "versions": [], "count": count}


def _spared(register: Register, spans: list[Json]) -> list[Json]:
    """The records that the controller still counts after a deletion, such as those under a hold."""
    counts = {each.site: each.records_held for each in register.custodians}
    counts[register.controller] = register.raw_records_held
    ends = {
        span["party"]: span["until"] for span in spans if (span["what"], span["model"]) == ("records", None)
    }
    return [
        _span((party, "records", None), end, count)
        for party, end in ends.items()
        if (count := counts.get(party)) and end is not None
    ]


def _escrow(register: Register, spans: list[Json]) -> list[Json]:
    """Escrow is made at enrolment, so it begins with the first thing that the controller held."""
    starts = [span["from"] for span in spans if span["party"] == register.controller]
    key = (register.controller, "escrow", None)
    return [_span(key, min(starts), register.escrow_held)] if starts and register.escrow_held else []
