"""Destroying the raw records, here and at each custodian, once every model is sealed."""

from collections.abc import Mapping

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.models.capabilities import Retrains
from expunge.protocol import wire
from expunge.runtime.peers import LONG_TIMEOUT
from expunge.runtime.storage.store import Transaction
from expunge.runtime.worker import at_once
from expunge.v1 import Destruction, DropRequest, Signed
from expunge.vocabulary import Role
from expunge_controller.models.lineage import Lineage, TrackedModel, members_of
from expunge_controller.models.states import SERVING
from expunge_controller.party import ControllerParty
from expunge_controller.subjects import custody, holds, schemas
from expunge_controller.subjects.record_store import RAW
from expunge_controller.tables import DELETED, HELD, MemberRow, PartRow, SubjectRow

_RESTRICTED = sa.select(SubjectRow.pseudonym).filter_by(restricted=True)


def delete_records(party: ControllerParty, lineage: Lineage) -> Signed:
    """Spare those under a hold (Art. 17(3)) or restricted (Art. 18(2)), and return a signed Destruction."""
    with party.store.transaction() as tx:
        if name := needing_records(lineage):
            raise ExpungeError(Reason.WRONG_STATE, f"{name} still needs the raw records")
        for model in lineage.all().values():
            if not party.config.escrow and _retrains_from_here(tx, model):
                raise ExpungeError(
                    Reason.NOT_ALLOWED,
                    f"each erasure trains {model.name} again, and without escrow nothing would be left to "
                    "train it on; keep the raw records, or retire it first",
                )
        held, restricted = set(tx.scalars(holds.HELD)), set(tx.scalars(_RESTRICTED))
        spared = {
            "subjects under a hold": RAW.get(tx, held),
            "restricted subjects": RAW.get(tx, restricted),
        }
        RAW.clear(tx)
        lineage.deletions += 1
        schemas.drop_proposal(tx)
        for pseudonym, records in {p: r for group in spared.values() for p, r in group.items()}.items():
            RAW.put(tx, {pseudonym: records})
        kept = [f"the raw records of {who}" for who, records in spared.items() if records]
        statement = Destruction(scope="controller", destroyed=["raw records"], kept=kept)
        asked = {each.site: DropRequest() for each in custody.summary(tx) if each.subjects}
        for site, leaves in custody.leaves_by_site(tx, held | restricted).items():
            asked[site].held.extend(leaf.pseudonym for leaf in leaves if leaf.pseudonym in held)
            asked[site].restricted.extend(leaf.pseudonym for leaf in leaves if leaf.pseudonym in restricted)
        unspared = PartRow.pseudonym.not_in(holds.HELD) & PartRow.pseudonym.not_in(_RESTRICTED)
        tx.execute(sa.update(PartRow).where(PartRow.state == HELD, unspared).values(state=DELETED))
    party.store.destroy_unlisted()
    party.journal.record("destroyed", what="records")
    _drop_at_sites(party, asked, statement)
    with party.store.transaction() as tx:
        tx.set_fact("deletion", (signed := party.signer.sign(statement)).SerializeToString().hex())
        schemas.owe_no_deletion(tx)
    return signed


def needing_records(lineage: Lineage) -> str | None:
    """The name of a model that is still to be trained on the records, or to have subjects join it."""
    for model in lineage.all().values():
        waiting = model.row.join_wanted or model.row.old_encoding
        if model.unsealed or model.row.retraining or (waiting and model.status.stage is SERVING):
            return model.name
    return None


def _retrains_from_here(tx: Transaction, model: TrackedModel) -> bool:
    """Whether a model that cannot forget has a member whose records only the controller has."""
    if not model.trained or model.status.ending or not isinstance(wire.described_kind(model.spec), Retrains):
        return False
    own = members_of(model.name).where(MemberRow.pseudonym.in_(RAW.pseudonyms))
    return tx.scalar(own.limit(1)) is not None


def _drop_at_sites(party: ControllerParty, asked: Mapping[str, DropRequest], statement: Destruction) -> None:
    """Add what each signs to the statement. Those that can be reached delete, even if one cannot."""

    def drop(site: str) -> tuple[Signed, Destruction]:
        try:
            peer = party.peers.processor(site)
            signed = peer.bulk(lambda stub: stub.DropRecords, asked[site], Signed, LONG_TIMEOUT)
            return signed, party.keyring.verify(signed, Destruction, Role.PROCESSOR, site)
        except ExpungeError as error:
            message = f"{site} has not signed for deleting its records: {error}"
            raise ExpungeError(error.reason, message) from None

    answers = at_once(drop, (site for site in asked if party.keyring.has(site, Role.PROCESSOR)))
    for site in asked:
        if site in answers:
            signed, said = answers[site]
            statement.kept.extend(said.kept)
            statement.custodians.append(site)
            statement.statements.append(signed)
        else:
            statement.kept.append(f"whatever {site} had, since it has left and signs for nothing")
