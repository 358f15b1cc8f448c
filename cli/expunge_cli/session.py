"""Opening the folder that a command works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from shlex import quote

from expunge.errors import ExpungeError, InputError, Reason
from expunge_operator.client import FolderClient
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.output import console, line
from expunge_operator.session import Session

# A processor that has not answered so long after a command began is passed over, unless the command needs it.
ANSWER_SECONDS = 1.0


def open_session(path: Path, *, as_json: bool) -> Session:
    """The caller closes its client. Only a simulation's folder loads the simulator."""
    folder, out = OperatorFolder.open(path), console(quiet=as_json)
    if folder.deployed:
        return Session(FolderClient(folder), out)
    stage: Session = resolve_name("expunge_sim.session:RunSession.open")(path, out)
    return stage


@contextmanager
def attached(folder: Path, *, as_json: bool, changes: bool = True) -> Iterator[Session]:
    """A folder whose controller answers. After a command that `changes` things, its files are updated."""
    session = open_session(folder, as_json=as_json)
    with session.client as client:
        try:
            client.parties.ask_all(ANSWER_SECONDS)
            if not client.parties.running((controller := client.folder.directory.controller).name):
                if client.folder.deployed:
                    message = f"{controller.name} does not answer at {controller.address}"
                    raise ExpungeError(Reason.UNAVAILABLE, message)
                advice = f"`expunge start {quote(str(folder))}` starts it"
                raise InputError(f"the controller of {folder} is not running; {advice}")
            client.follow_schema()
            yield session
            if changes:
                client.wait_for()
                client.follow_schema()
                session.results.write()
        finally:
            for path, text in sorted(client.folder.damage.items()):
                line(console(stderr=True), f"{path} {text}.")
