"""The commands that ask the parties how things stand, and order nothing: `status` and `log`."""

from concurrent.futures import ThreadPoolExecutor

import typer

from expunge.errors import ExpungeError, InputError
from expunge.evidence.log_file import LOG
from expunge.v1 import Empty
from expunge.vocabulary import Role
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached, open_session
from expunge_gateway.folder import describe
from expunge_operator.folder.damage import inspect
from expunge_operator.output import line, table
from expunge_operator.results import Json, read_result
from expunge_operator.results.log_copy import copy_log
from expunge_operator.results.summary import summarise
from expunge_operator.results.writing import damage_in
from expunge_operator.session import Session

# How long `status` and `down` wait for another command before they go on without the latest result.
WAIT_SECONDS = 10
SHOWN_DAMAGE = 20


def status(folder: Folder, as_json: AsJson = False) -> None:
    session = open_session(folder, as_json=as_json)
    with session.client:
        show_status(session, as_json)


def _current_result(session: Session) -> Json:
    """If it cannot be brought up to date, the last one, with the reason."""
    client, to = session.client, session.out
    folder, why = client.folder, "The controller is not running"
    folder.subjects.wait_seconds = WAIT_SECONDS
    try:
        inspect(folder)
        if client.parties.running(folder.directory.controller.name):
            return session.results.with_ids(session.results.write(inspect=True), read=True)
    except (ExpungeError, OSError) as error:
        why = f"The result could not be brought up to date: {error}"
    if not (result := read_result(folder.path)):
        path = folder.path / "result.json"
        found = [f"{path} is damaged"] * path.exists() + [f"{p} {text}" for p, text in folder.damage.items()]
        raise InputError("; ".join([f"{why[0].lower()}{why[1:]}, and there is no result to show", *found]))
    line(to, f"{why}. This is how things last stood.")
    return result | {"damage": damage_in(folder), "stale": why}


def _trouble(trouble: Json) -> str:
    waiting = "A model is waiting on this." if trouble["blocking"] else "Nothing waits on it now."
    return f"{trouble['party']}, {trouble['noticed']}: {trouble['text'].rstrip('.')}. {waiting}"


def show_status(session: Session, as_json: bool) -> None:
    client, to, folder = session.client, session.out, session.client.folder.path
    pids = {name: client.parties.pid(name) for name in client.parties.names}
    client.parties.ask_all()
    running = {name: client.parties.running(name) for name in pids}
    result = _current_result(session)
    result["parties"] = [party | {"running": running[party["name"]]} for party in result["parties"]]
    words = {True: "running", False: "no answer" if client.folder.deployed else "stopped"}
    table(
        to,
        ("Party", "Role", "Process"),
        ((p["name"], p["role"], pids[p["name"]] or words[p["running"]]) for p in result["parties"]),
    )
    summarise(to, result, folder)
    if troubles := result.get("troubles"):
        line(to, "\n  ".join(["\nDamage and restores at the parties:", *map(_trouble, troubles)]))
    if found := [f"{folder / each['path']} {each['text']}." for each in result["damage"]]:
        more = [f"And {len(found) - SHOWN_DAMAGE:,} more, which --json lists."] * (len(found) > SHOWN_DAMAGE)
        line(to, "\n  ".join(["\nDamaged files:", *found[:SHOWN_DAMAGE], *more]))
    result["live_view"], result["gateway"] = show_view(session), show_gateway(session)
    emit(as_json, result)


def show_view(session: Session) -> str | None:
    """Print and return the address of the live report, if there is one."""
    if address := session.results.live_view():
        line(session.out, f"Watch it live, from this machine only: {address}")
    return address


def show_gateway(session: Session) -> Json | None:
    """Print and return what there is to say of a simulation's gateway, if it has one."""
    if (gateway := describe(session.client.folder.path)) and gateway["running"]:
        line(session.out, f"The gateway is at {gateway['url']}, and its token is in {gateway['token_file']}")
    elif gateway:
        line(session.out, "The gateway is stopped.")
    return gateway


def log(folder: Folder, as_json: AsJson = False) -> None:
    """Print the auditor's log and copy it to log.txt. Each party checks it against its last checkpoint."""
    with attached(folder, as_json=as_json, changes=False) as session:
        client, directory = session.client, session.client.folder.directory
        entries, witnesses = (
            client.log(),
            {directory.controller.name: client.register().log_alarm or "consistent"},
        )
        if alarm := copy_log(client).alarm:
            witnesses[LOG] = alarm

        def check(name: str) -> str:
            try:
                client.peers.processor(name).call(lambda stub: stub.CheckLog, Empty())
            except ExpungeError as error:
                return error.message
            return "consistent"

        names = [
            e.name for e in directory.parties if e.role is Role.PROCESSOR and client.parties.running(e.name)
        ]
        with ThreadPoolExecutor(len(directory.parties)) as pool:
            witnesses.update(zip(names, pool.map(check, names), strict=True))
    line(session.out, "\n".join([*entries, *(f"{name}: {said}" for name, said in witnesses.items())]))
    emit(as_json, {"entries": entries, "witnesses": witnesses})
    raise typer.Exit(set(witnesses.values()) != {"consistent"})
