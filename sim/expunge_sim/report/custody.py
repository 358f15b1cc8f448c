"""Who held which data when, from each party's own record of what it took and destroyed."""

from expunge_operator.results import Json
from expunge_sim.report.run_log import RunLog


def custody(log: RunLog) -> list[Json]:
    """A span for each thing held. `versions` has the times at which one version replaced another."""
    spans: list[Json] = []
    held: dict[tuple[str, str, str | None], Json] = {}
    for event in log.of("holds", "destroyed", "started", "stopped"):
        when, party = log.when(event), event["by"]
        if event["event"] in ("started", "stopped"):
            # A site has its training records in memory only, so they end with its process.
            for key in [key for key in held if key[:2] == (party, "records") and key[2]]:
                held.pop(key)["until"] = when
            continue
        key = (party, event["what"], event.get("model"))
        if event["event"] == "destroyed":
            held.pop(key, {})["until"] = when
            continue
        if key not in held:
            about = dict(zip(("party", "what", "model"), key, strict=True))
            held[key] = about | {"from": when, "until": None, "versions": [], "count": 0}
            spans.append(held[key])
        span = held[key]
        if span.setdefault("version", event.get("version")) != event.get("version"):
            span["version"] = event["version"]
            span["versions"].append(when)
        span["count"] = event.get("rows", span["count"] + event.get("subjects", 0))
    return spans
