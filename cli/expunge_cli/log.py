"""`expunge log`."""

import typer

from expunge.errors import ExpungeError
from expunge.v1 import Empty
from expunge.vocabulary import Role
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached
from expunge_operator.output import line
from expunge_operator.results.log_copy import LOG, copy_log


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
        for entry in directory.parties:
            if entry.role is Role.PROCESSOR and client.parties.running(entry.name):
                try:
                    client.peers.processor(entry.name).call(lambda stub: stub.CheckLog, Empty())
                    witnesses[entry.name] = "consistent"
                except ExpungeError as error:
                    witnesses[entry.name] = error.message
    line(session.out, "\n".join([*entries, *(f"{name}: {said}" for name, said in witnesses.items())]))
    emit(as_json, {"entries": entries, "witnesses": witnesses})
    raise typer.Exit(set(witnesses.values()) != {"consistent"})
