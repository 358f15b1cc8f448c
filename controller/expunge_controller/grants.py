"""Every grant in the tree. The controller knows them all, since each hop needs its authorisation."""

from typing import NamedTuple

import sqlalchemy as sa

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import expiry, grants_of, verify_chain
from expunge.evidence.signing import digest, peek
from expunge.runtime.clock import DAY, day_of
from expunge.runtime.storage.store import Transaction
from expunge.v1 import Authorisation, Chain, Grant, GrantRecord, Link, Signed
from expunge.vocabulary import Role
from expunge_controller.party import ControllerParty
from expunge_controller.table_cache import TableCache
from expunge_controller.tables import GrantRow

# A grant is under notice while the controller may still object to its holder.
NOTICE, ACTIVE, EXPIRED, REVOKED = "notice", "active", "expired", "revoked"


class _TrackedGrant(NamedTuple):
    """A grant, which is the last of the `hops` of its chain, and when the controller first heard of it."""

    chain: Chain
    hops: list[Grant]
    state: str
    noticed: int


def _read_grants(tx: Transaction) -> dict[str, _TrackedGrant]:
    rows = tx.scalars(sa.select(GrantRow).order_by(GrantRow.grant_id))
    chains = ((row, Chain.FromString(row.chain)) for row in rows)
    return {row.grant_id: _TrackedGrant(c, grants_of(c), row.state, row.noticed) for row, c in chains}


class Grants:
    """Issues, authorises and revokes grants, and says which are in force."""

    def __init__(self, party: ControllerParty) -> None:
        self._party = party
        self._grants = TableCache(party.store, GrantRow, _read_grants)

    def issue(self, terms: Grant) -> Chain:
        """Sign a grant to a processor, store it and deliver it. No purposes means all."""
        party = self._party
        terms.issuer = party.name
        for name in terms.purposes:
            party.config.purpose(name)
        for name in (terms.holder, *terms.sub_processors):
            party.directory.named(name, Role.PROCESSOR)
        terms.purposes[:] = list(terms.purposes) or [purpose.name for purpose in party.config.purposes]
        chain = Chain(links=[Link(grant=party.signer.sign(terms))])
        with party.store.transaction():
            verify_chain(chain, party.keyring, now=party.clock.now(), revoked=self.revoked())
            self._keep(chain, ACTIVE)
        party.peers.processor(terms.holder).call(lambda stub: stub.AcceptGrant, chain)
        return chain

    def authorise(self, chain: Chain, asker: str) -> Signed:
        """Authorise a chain's last hop (Art. 28(2)): by name in the first grant, or after a notice period."""
        party, now = self._party, self._party.clock.now()
        with party.store.transaction():
            hops = verify_chain(chain, party.keyring, now=now, revoked=self.revoked(), proposed=True)
            first, last = hops[0], hops[-1]
            if last.issuer != asker:
                message = "only a grant's issuer may ask for its authorisation"
                raise ExpungeError(Reason.NOT_AUTHORISED, message)
            specific = last.holder in first.sub_processors
            if not specific and not first.HasField("notice_days"):
                raise ExpungeError(Reason.NOT_AUTHORISED, f"{last.holder} is not an authorised sub-processor")
            known = self._all().get(last.grant_id)
            opens = now if specific else (known.noticed if known else now) + first.notice_days * DAY
            kind = "specific" if specific else "general"
            signed = party.signer.sign(Authorisation(grant=digest(chain.links[-1].grant), kind=kind))
            if now >= opens:
                chain.links[-1].authorisation.CopyFrom(signed)
            self._keep(chain, ACTIVE if now >= opens else NOTICE)
        if now < opens:
            message = f"the controller may object to {last.holder} until {day_of(opens)}; ask again then"
            raise ExpungeError(Reason.NOTICE_PERIOD, message)
        return signed

    def revoke(self, grant_id: str) -> None:
        """Revoke a grant, and every grant that was delegated from it."""
        with self._party.store.transaction() as tx:
            known = self._all()
            if grant_id not in known:
                raise ExpungeError(Reason.NOT_FOUND, f"there is no grant called {grant_id[:64]!r}")
            ended = [key for key, g in known.items() if grant_id in (hop.grant_id for hop in g.hops)]
            tx.execute(sa.update(GrantRow).where(GrantRow.grant_id.in_(ended)).values(state=REVOKED))
        for key in ended:
            self._journal(known[key].hops[-1], REVOKED)

    def revoked(self) -> list[str]:
        """The ids of the revoked grants."""
        return [key for key, g in self._all().items() if g.state == REVOKED]

    def chains(self, holder: str, purpose: str) -> list[Chain]:
        """The holder's chains that are in force for a purpose."""
        return [g.chain for g in self._held(holder) if g.state == ACTIVE and purpose in g.hops[-1].purposes]

    def require(self, holder: str, purpose: str) -> list[Chain]:
        """As `chains`, but raises `ExpungeError` with the cause if there are none."""
        if chains := self.chains(holder, purpose):
            return chains
        states = {g.state for g in self._held(holder) if purpose in g.hops[-1].purposes}
        if REVOKED in states:
            raise ExpungeError(Reason.GRANT_REVOKED, f"the grant to {holder} is revoked")
        if EXPIRED in states:
            raise ExpungeError(Reason.GRANT_EXPIRED, f"the grant to {holder} has expired")
        raise ExpungeError(Reason.NOT_AUTHORISED, f"{holder[:64]} has no grant for {purpose}")

    def answerable(self, holder: str) -> str:
        """Art. 28(4): the controller's own processor answers for those below it."""
        leading = min(self._held(holder), key=lambda g: g.state, default=None)
        return leading.hops[0].holder if leading else holder

    def records(self) -> list[GrantRecord]:
        """Every grant, as the register lists it."""
        records = []
        for g in self._all().values():
            link, parent = g.chain.links[-1], g.hops[-2].grant_id if len(g.hops) > 1 else ""
            kind = peek(link.authorisation, Authorisation).kind if link.HasField("authorisation") else ""
            records.append(GrantRecord(grant=g.hops[-1], parent_id=parent, state=g.state, authorisation=kind))
        return records

    def _held(self, holder: str) -> list[_TrackedGrant]:
        return [g for g in self._all().values() if g.hops[-1].holder == holder]

    def _all(self) -> dict[str, _TrackedGrant]:
        now, stored = self._party.clock.now(), self._grants.get()
        return {
            key: g._replace(state=EXPIRED) if g.state != REVOKED and now >= expiry(g.hops[-1]) else g
            for key, g in stored.items()
        }

    def _keep(self, chain: Chain, state: str) -> None:
        grant = grants_of(chain)[-1]
        with self._party.store.transaction() as tx:
            known = self._all().get(grant.grant_id)
            if known and known.hops[-1] != grant:
                raise ExpungeError(Reason.ALREADY_EXISTS, f"{grant.grant_id} is the id of a different grant")
            live = [g for g in self._held(grant.holder) if g.state in (ACTIVE, NOTICE)]
            if not known and len(live) >= limits.HOLDER_CHAINS:
                message = f"{grant.holder} has {limits.HOLDER_CHAINS} grants, which is the limit"
                raise ExpungeError(Reason.TOO_LARGE, f"{message}; revoke one first")
            data, noticed = chain.SerializeToString(), known.noticed if known else self._party.clock.now()
            tx.merge(GrantRow(grant_id=grant.grant_id, chain=data, state=state, noticed=noticed))
        if not known or known.state != state:
            self._journal(grant, state)

    def _journal(self, grant: Grant, state: str) -> None:
        facts = {key: getattr(grant, key) for key in ("issuer", "holder", "depth")}
        purposes = list(grant.purposes)
        self._party.journal.record("grant", grant=grant.grant_id, **facts, purposes=purposes, state=state)
