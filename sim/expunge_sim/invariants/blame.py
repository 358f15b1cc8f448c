"""Whether anyone was ever blamed, even for a moment, judged from the parties' journals and their alarms."""

from collections.abc import Iterator

from expunge.errors import ExpungeError
from expunge.runtime.party_folder import JOURNAL
from expunge.v1 import Empty
from expunge.vocabulary import Role, Verdict
from expunge_sim.client import Client
from expunge_sim.fleets.processes import ERRORS
from expunge_sim.report.run_log import read_journal


def blame(client: Client) -> list[str]:
    """Each accusation made so far. In a scenario with a dishonest party some are deserved, so none counts."""
    if _anyone_cheats(client):
        return []
    found = [text for name in client.fleet.names for text in blame_by(client, name)]
    if alarm := client.register().log_alarm:
        found.append(f"the controller blames the auditor: {alarm}")
    for entry in client.folder.directory.parties:
        if entry.role is Role.PROCESSOR and client.fleet.running(entry.name):
            try:
                client.operator.processor(entry.name).call(lambda stub: stub.CheckLog, Empty())
            except ExpungeError as error:
                found += [f"{entry.name} blames the auditor: {error}"] * (not error.transient)
    return found


def blame_by(client: Client, name: str) -> list[str]:
    """The accusations and tracebacks in one party's files."""
    return [] if _anyone_cheats(client) else list(dict.fromkeys(_in_files(client, name)))


def _anyone_cheats(client: Client) -> bool:
    return any(plan.cheat for _, plan in client.folder.scenario.parties())


def _in_files(client: Client, name: str) -> Iterator[str]:
    home = client.folder.party(name)
    if (home / ERRORS).exists() and b"Traceback" in (home / ERRORS).read_bytes():
        yield f"{name} printed a traceback in {ERRORS}"
    for event in read_journal(home / JOURNAL):
        match event:
            case {"event": "log-rewritten"}:
                yield f"{name} said that the auditor had rewritten its log"
            case {"event": "lapse", "model": model, "reason": reason}:
                yield f"the holder of {model} was blamed in a re-check: {reason}"
            case {"event": "audit", "model": model, "verdicts": verdicts, "reason": reason}:
                if any(verdict == Verdict.FAILED for verdict, _ in verdicts):
                    yield f"the holder of {model} was blamed in an audit: {reason}"
            case {"event": "request", "verdicts": verdicts, "reason": reason}:
                for _, processor, verdict in verdicts:
                    if verdict == Verdict.FAILED:
                        yield f"{processor} was blamed for a request: {reason}"
