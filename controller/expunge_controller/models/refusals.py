"""A refusal that the operator gives too, before any party has started."""

from expunge.errors import InputError, Reason


def several_custodians(kind: str, sites: list[str]) -> InputError:
    """The refusal to train such a kind on the files of several sites."""
    return InputError(
        f"a {kind} model needs every record in one place, and those of {', '.join(sites)} stay at their "
        "sites. Give the model one site, or train across them with a Flower app or a built-in kind",
        Reason.NOT_ALLOWED,
    )
