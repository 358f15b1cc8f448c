"""Commands that check certificates and the log."""

import typer

from expunge.errors import ExpungeError
from expunge.v1.data_pb2 import Empty
from expunge.vocabulary import Role
from expunge_sim.cli.session import AsJson, Folder, attached, emit
from expunge_sim.cli.verify import verify
from expunge_sim.log_copy import LOG, copy_log
from expunge_sim.summary import line

TITLE = "Evidence"
app = typer.Typer()
app.command()(verify)


@app.command()
def log(folder: Folder, as_json: AsJson = False) -> None:
    """Print the auditor's log and copy it to log.txt. Each party checks it against its last checkpoint."""
    with attached(folder, as_json=as_json, changes=False) as stage:
        client, directory = stage.client, stage.client.folder.directory
        entries, witnesses = (
            client.log(),
            {directory.controller.name: client.register().log_alarm or "consistent"},
        )
        if alarm := copy_log(client).alarm:
            witnesses[LOG] = alarm
        for entry in directory.parties:
            if entry.role is Role.PROCESSOR and client.fleet.running(entry.name):
                try:
                    client.operator.processor(entry.name).call(lambda stub: stub.CheckLog, Empty())
                    witnesses[entry.name] = "consistent"
                except ExpungeError as error:
                    witnesses[entry.name] = error.message
    line(stage.out, "\n".join([*entries, *(f"{name}: {said}" for name, said in witnesses.items())]))
    emit(as_json, {"entries": entries, "witnesses": witnesses})
    raise typer.Exit(set(witnesses.values()) != {"consistent"})
