"""`expunge predict`."""

from pathlib import Path
from typing import Annotated

import typer

from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.protocol import wire
from expunge.vocabulary import ModelState
from expunge_cli.options import AsJson, Folder, emit
from expunge_cli.session import attached
from expunge_operator.output import line


def predict(
    folder: Folder,
    data: Annotated[Path, typer.Argument(help="Records with the columns that the model was trained on.")],
    model: Annotated[str | None, typer.Option(help="Default: the first that is serving.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a served model about each record of a file, as a customer would. Prints one answer a line."""
    with attached(folder, as_json=as_json, changes=False) as session:
        client = session.client
        serving = [m.spec.name for m in client.register().models if m.state == ModelState.SERVING]
        if not (name := model or next(iter(serving), None)):
            raise InputError("no model is being served")
        records = read_table(data, label=None, options=client.folder.scenario.data.read)
        classes, scores = client.predict(name, records.encode(client.folder.schema))
        answers = wire.unpack_kind(client.model(name).spec).predictions(classes, scores)
    line(session.out, "\n".join(answers))
    emit(as_json, {"model": name, "classes": classes, "predictions": answers, "scores": scores.tolist()})
