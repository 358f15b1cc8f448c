"""For tests of the client: a small table of named people, commands run in this process, and interruptions."""

import contextlib
import errno
import io
import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from expunge.runtime.peers import Peer
from expunge_cli import main
from simulations import scenario

PEOPLE = [f"p{number}@example.org" for number in range(60)]


def row(number):
    return [PEOPLE[number], 20 + number % 50, "yes" if number % 3 else "no"]


def write_table(path, rows, header="email,age,outcome"):
    path.write_text("\n".join([header, *(",".join(map(str, cells)) for cells in rows)]), encoding="utf-8")
    return path


def people(home, data=None, **settings):
    """A scenario about `PEOPLE`."""
    path = write_table(home / "people.csv", map(row, range(len(PEOPLE))))
    return scenario(data={"path": path, "label": "outcome", "subject": "email"} | (data or {}), **settings)


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments, code=0):
    """Run `expunge` in this process. What would be a traceback is raised. A `code` of None allows any."""
    out, err, ended = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["expunge", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as leaving:
            ended = int(leaving.code or 0)
    assert code in (None, ended), out.getvalue() + err.getvalue()
    return Done(ended, out.getvalue(), err.getvalue())


def enrolled(client):
    """How many subjects the controller has a basis for."""
    return sum(purpose.subjects for purpose in client.register().purposes)


def files_with(folder, text):
    """The files outside the parties' folders that hold this text."""
    paths = (path for path in folder.rglob("*") if path.is_file() and "parties" not in path.parts)
    return [path for path in paths if text.encode() in path.read_bytes()]


@contextlib.contextmanager
def overtaken(owner, name, other):
    """Run `other`, as a second command might, just before the first call of this method."""
    real, waiting = getattr(owner, name), [other]

    def method(*given, **named):
        if waiting:
            waiting.pop()()
        return real(*given, **named)

    with mock.patch.object(owner, name, method):
        yield
    assert not waiting


def assert_overtaken_consents_count(client, subject, owner, name):
    """A newcomer's consent, and then a renewal, each wait at this method while others are given."""
    for count, others in ((2, 1), (5, 2)):
        with overtaken(owner, name, lambda n=others: [client.consent([subject]) for _ in range(n)]):
            client.consent([subject], expires_days=30)
        held = client.access(client.pseudonym(subject))
        assert len(held.consents) == count
        assert all(basis.HasField("expires") for basis in held.bases)


class Killed(BaseException):
    pass


FAILURES = {
    "ctrl-c": KeyboardInterrupt,
    "kill": Killed,
    "full-disk": lambda: OSError(errno.ENOSPC, "No space left on device"),
}


@contextlib.contextmanager
def interrupted(how, step):
    """Fail this thread's `step`th change to a file or reply from a party. Yields a list that says if it did.

    After a kill nothing more is done, not even tidying up. On a full disk, files can still be deleted.
    """
    thread, struck, count = threading.get_ident(), [], 0

    def take_step(deleting=False):
        nonlocal count
        if threading.get_ident() == thread and not (deleting and how == "full-disk"):
            count += 1
            if count == step or (count > step and how != "ctrl-c"):
                struck.append(True)
                raise FAILURES[how]()

    def opening(path, flags, *rest, real=os.open, **named):
        descriptor = real(path, flags, *rest, **named)
        if flags & os.O_WRONLY:
            try:
                take_step()
            except BaseException:
                os.close(descriptor)
                raise
        return descriptor

    def appending(path, mode="r", *rest, real=Path.open, **named):
        if mode in ("a", "ab"):
            take_step()
        return real(path, mode, *rest, **named)

    def before(real, deleting=False):
        return lambda *given, **named: (take_step(deleting), real(*given, **named))[1]

    def after(real):
        return lambda *given, **named: (real(*given, **named), how == "full-disk" or take_step())[0]

    with (
        mock.patch.object(os, "open", opening),
        mock.patch.object(Path, "open", appending),
        mock.patch.object(os, "replace", before(os.replace)),
        mock.patch.object(os, "unlink", before(os.unlink, deleting=True)),
        mock.patch.object(Peer, "call", after(Peer.call)),
        mock.patch.object(Peer, "bulk", after(Peer.bulk)),
        contextlib.suppress(KeyboardInterrupt, Killed, OSError),
    ):
        yield struck
