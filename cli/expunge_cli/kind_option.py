"""The option that chooses a kind of model. Its help needs the catalogue, which most commands do not load."""

from typing import Annotated

import typer

from expunge.models.catalogue import KINDS

KindOption = Annotated[
    str | None,
    typer.Option(
        metavar="KIND",
        help=f"One of {', '.join(KINDS)}, or an import path such as sklearn.ensemble:RandomForestClassifier. "
        "Default: exact, or ridge for a quantity.",
    ),
]
