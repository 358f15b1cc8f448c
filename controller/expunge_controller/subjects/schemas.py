"""Which schema the records are encoded by. After a change, the database says so in place of party.toml."""

from pydantic import BaseModel

from expunge.errors import ExpungeError, InputError, Reason
from expunge.runtime.storage.store import Transaction
from expunge_controller.config import ControllerConfig, SchemaTerms
from expunge_controller.subjects.record_store import STAGED

IN_FORCE, PROPOSED = "schema", "proposed schema"
# The id of the latest proposal that has ended, until every custodian has heard so.
UNTOLD = "ended proposal"
FORGOTTEN = (
    "it was restored from a backup that is older than a change of schema. It trains and enrols nothing until "
    "it has the schema and the records again: run `expunge retrain DIR MODEL --schema DIR/scenario.toml`"
)


class SchemaChange(BaseModel):
    """A schema that the operator has proposed, or has put in force."""

    change_id: str
    terms: SchemaTerms
    alike: tuple[str, ...] = ()
    """The digests of the schemas just before it that encode as it does. An empty one stands for unnamed."""
    proposed: int = 0
    deletes_records: bool = False
    """Whether the records that came with it are still to be deleted."""


def read(tx: Transaction, which: str) -> SchemaChange | None:
    """The change that is `IN_FORCE` or `PROPOSED`, if there is one."""
    return SchemaChange.model_validate_json(text) if (text := tx.fact(which)) else None


def write(tx: Transaction, which: str, change: SchemaChange) -> None:
    """Replace it."""
    tx.set_fact(which, change.model_dump_json())


def drop_proposal(tx: Transaction) -> None:
    """Forget any proposed schema, and destroy the records that are staged for it."""
    if proposed := read(tx, PROPOSED):
        tx.set_fact(UNTOLD, proposed.change_id)
    STAGED.clear(tx)
    tx.set_fact(PROPOSED, "")


def owe_no_deletion(tx: Transaction) -> None:
    """The records that came with the schema in force are deleted, or have to stay."""
    if (change := read(tx, IN_FORCE)) and change.deletes_records:
        write(tx, IN_FORCE, change.model_copy(update={"deletes_records": False}))


def settings_in_force(tx: Transaction, config: ControllerConfig) -> ControllerConfig:
    """party.toml's settings, with the schema of the latest change."""
    change = read(tx, IN_FORCE)
    return config.with_schema(change.terms) if change else config


def current_digests(tx: Transaction, config: ControllerConfig) -> tuple[str, ...]:
    """Of every schema under which the enrolled records are what they are."""
    change = read(tx, IN_FORCE)
    return (config.schema_digest or "", *(change.alike if change else [""]))


def require_known(config: ControllerConfig) -> None:
    """Raises `WRONG_STATE` while a restore has left the controller without the whole of its schema."""
    if config.schema_forgotten:
        raise ExpungeError(Reason.WRONG_STATE, f"the controller cannot do this, since {FORGOTTEN}")


def require_current(tx: Transaction, config: ControllerConfig, digest: str) -> None:
    """Refuse records that were encoded by another schema. Until one is changed, they need not say which."""
    require_known(config)
    if config.schema_digest and digest not in current_digests(tx, config):
        raise InputError(
            f"records are now encoded by the schema {config.schema_digest}, and these are not; "
            "read the controller's terms again",
            Reason.NOT_ALLOWED,
        )
