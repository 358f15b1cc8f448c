"""Every grant in the tree. The controller knows them all, since each hop needs its authorisation."""

from dataclasses import dataclass, replace

from expunge import limits
from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import expiry, grants_of, verify_chain
from expunge.evidence.signing import digest, peek
from expunge.runtime.clock import DAY, day_of
from expunge.runtime.storage.store import Transaction
from expunge.v1.controller_pb2 import GrantRecord
from expunge.v1.statements_pb2 import Authorisation, Chain, Grant, Link, Signed
from expunge.vocabulary import Role
from expunge_controller.consent import Controller, purpose_named
from expunge_controller.memo import Memo
from expunge_controller.tables import grants

NOTICE, ACTIVE, EXPIRED, REVOKED = "notice", "active", "expired", "revoked"


@dataclass(frozen=True)
class Delegated:
    chain: Chain
    hops: list[Grant]
    state: str
    noticed: int


def _read_grants(tx: Transaction) -> dict[str, Delegated]:
    chains = [
        (row, Chain.FromString(row.chain)) for row in tx.all(grants.select().order_by(grants.c.grant_id))
    ]
    return {row.grant_id: Delegated(chain, grants_of(chain), row.state, row.noticed) for row, chain in chains}


class Grants:
    def __init__(self, party: Controller) -> None:
        self._party = party
        self._grants = Memo(party.store, grants, _read_grants)

    def issue(self, terms: Grant) -> Chain:
        party = self._party
        terms.issuer = party.name
        for name in terms.purposes:
            purpose_named(party, name)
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
        """Art. 28(2): by name in the first grant, or in general after a notice that drew no objection."""
        party, now = self._party, self._party.clock.now()
        with party.store.transaction():
            hops = verify_chain(chain, party.keyring, now=now, revoked=self.revoked(), proposed=True)
            first, last = hops[0], hops[-1]
            if last.issuer != asker:
                raise ExpungeError(
                    Reason.NOT_AUTHORISED, "only a grant's issuer may ask for its authorisation"
                )
            specific = last.holder in first.sub_processors
            if not specific and not first.HasField("notice_days"):
                raise ExpungeError(Reason.NOT_AUTHORISED, f"{last.holder} is not an authorised sub-processor")
            known = self._all().get(last.grant_id)
            opens = now if specific else (known.noticed if known else now) + first.notice_days * DAY
            signed = party.signer.sign(
                Authorisation(grant=digest(chain.links[-1].grant), kind="specific" if specific else "general")
            )
            if now >= opens:
                chain.links[-1].authorisation.CopyFrom(signed)
            self._keep(chain, ACTIVE if now >= opens else NOTICE)
        if now < opens:
            message = f"the controller may object to {last.holder} until {day_of(opens)}; ask again then"
            raise ExpungeError(Reason.NOTICE_PERIOD, message)
        return signed

    def revoke(self, grant_id: str) -> None:
        with self._party.store.transaction() as tx:
            known = self._all()
            if grant_id not in known:
                raise ExpungeError(Reason.NOT_FOUND, f"there is no grant called {grant_id[:64]!r}")
            ended = [key for key, d in known.items() if grant_id in (hop.grant_id for hop in d.hops)]
            tx.update(grants, {"state": REVOKED}, grant_id=list(ended))
        for key in ended:
            self._journal(known[key].hops[-1], REVOKED)

    def revoked(self) -> list[str]:
        return [key for key, delegated in self._all().items() if delegated.state == REVOKED]

    def chains(self, holder: str, purpose: str) -> list[Chain]:
        """The holder's chains that are in force for a purpose."""
        return [
            d.chain
            for d in self._all().values()
            if d.state == ACTIVE and d.hops[-1].holder == holder and purpose in d.hops[-1].purposes
        ]

    def require(self, holder: str, purpose: str) -> list[Chain]:
        if chains := self.chains(holder, purpose):
            return chains
        states = {
            d.state
            for d in self._all().values()
            if d.hops[-1].holder == holder and purpose in d.hops[-1].purposes
        }
        if REVOKED in states:
            raise ExpungeError(Reason.GRANT_REVOKED, f"the grant to {holder} is revoked")
        if EXPIRED in states:
            raise ExpungeError(Reason.GRANT_EXPIRED, f"the grant to {holder} has expired")
        raise ExpungeError(Reason.NOT_AUTHORISED, f"{holder[:64]} has no grant for {purpose}")

    def answerable(self, holder: str) -> str:
        """Art. 28(4): the controller's own processor answers for those below it."""
        leading = sorted(
            (d for d in self._all().values() if d.hops[-1].holder == holder), key=lambda d: d.state
        )
        return leading[0].hops[0].holder if leading else holder

    def records(self) -> list[GrantRecord]:
        return [
            GrantRecord(
                grant=d.hops[-1],
                parent_id=d.hops[-2].grant_id if len(d.hops) > 1 else "",
                state=d.state,
                authorisation=peek(link.authorisation, Authorisation).kind
                if link.HasField("authorisation")
                else "",
            )
            for d in self._all().values()
            for link in d.chain.links[-1:]
        ]

    def _all(self) -> dict[str, Delegated]:
        now, stored = self._party.clock.now(), self._grants.get()
        return {
            key: replace(d, state=EXPIRED) if d.state != REVOKED and now >= expiry(d.hops[-1]) else d
            for key, d in stored.items()
        }

    def _keep(self, chain: Chain, state: str) -> None:
        grant = grants_of(chain)[-1]
        with self._party.store.transaction() as tx:
            known = self._all().get(grant.grant_id)
            if known and known.hops[-1] != grant:
                raise ExpungeError(Reason.ALREADY_EXISTS, f"{grant.grant_id} is the id of a different grant")
            live = [
                d
                for d in self._all().values()
                if d.state in (ACTIVE, NOTICE) and d.hops[-1].holder == grant.holder
            ]
            if not known and len(live) >= limits.HOLDER_CHAINS:
                message = (
                    f"{grant.holder} has {limits.HOLDER_CHAINS} grants, which is the limit; revoke one first"
                )
                raise ExpungeError(Reason.TOO_LARGE, message)
            row = {"chain": chain.SerializeToString(), "state": state}
            if known:
                tx.update(grants, row, grant_id=grant.grant_id)
            else:
                tx.insert(grants, {"grant_id": grant.grant_id, "noticed": self._party.clock.now()} | row)
        if not known or known.state != state:
            self._journal(grant, state)

    def _journal(self, grant: Grant, state: str) -> None:
        facts = {
            "grant": grant.grant_id,
            "issuer": grant.issuer,
            "holder": grant.holder,
            "depth": grant.depth,
        }
        self._party.journal.record("grant", **facts, purposes=list(grant.purposes), state=state)
