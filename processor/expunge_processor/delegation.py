"""Taking grants, and passing narrower grants and the controller's orders on to sub-processors."""

import sqlalchemy as sa

from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import grants_of, path_of, verify_chain
from expunge.evidence.signing import digest
from expunge.runtime.party import Party
from expunge.v1 import Chain, DelegateRequest, Grant, Instruction, Link, Order, Signed
from expunge_processor.tables import ChainRow


class Delegation:
    def __init__(self, party: Party) -> None:
        self._party = party

    def accept(self, chain: Chain) -> None:
        """Store a chain that ends at this processor. Raises if it is not in force."""
        self._party.check_chain(chain, self._party.name)
        self._keep(chain)

    def delegate(self, request: DelegateRequest) -> Chain:
        """Extend one of this processor's chains, get the controller's authorisation, and hand it over."""
        peers, chain = self._party.peers, self._propose(request)
        authorisation = peers.controller.call(lambda stub: stub.AuthoriseGrant, chain)
        chain.links[-1].authorisation.CopyFrom(authorisation)
        peers.processor(request.holder).call(lambda stub: stub.AcceptGrant, chain)
        self._keep(chain)
        return chain

    def pass_down(self, instruction: Instruction, order: Order) -> Signed:
        """Send another holder's order to the next processor on its chain, and return the answer."""
        name = self._party.name
        routed = instruction.HasField("route") and instruction.route < len(order.chains)
        path = path_of(order.chains[instruction.route]) if routed else []
        if name not in path[:-1]:
            raise ExpungeError(Reason.NOT_AUTHORISED, f"{name} is not on this order's route")
        below = self._party.peers.processor(path[path.index(name) + 1])
        return below.bulk(lambda stub: stub.Apply, instruction, Signed)

    def _propose(self, request: DelegateRequest) -> Chain:
        """Signatures are deterministic, so a repeated request proposes the very same grant."""
        party = self._party
        revoked = party.revoked_grants()
        query = sa.select(ChainRow.chain).filter_by(holder=party.name).order_by(ChainRow.grant_id)
        if request.parent_id:
            query = query.filter_by(grant_id=request.parent_id)
        with party.store.transaction() as tx:
            held = tx.scalars(query).all()
        refusal = ExpungeError(Reason.NOT_AUTHORISED, f"{party.name} has no grant to delegate from")
        for data in held:
            chain = self._extend(Chain.FromString(data), request)
            try:
                verify_chain(chain, party.keyring, now=party.clock.now(), revoked=revoked, proposed=True)
            except ExpungeError as error:
                refusal = error
            else:
                return chain
        raise refusal

    def _extend(self, chain: Chain, request: DelegateRequest) -> Chain:
        parent = grants_of(chain)[-1]
        expires = request.expires if request.HasField("expires") else parent.expires
        grant = Grant(
            grant_id=request.grant_id,
            issuer=self._party.name,
            holder=request.holder,
            purposes=request.purposes or parent.purposes,
            expires=expires if expires.seconds else None,
            depth=request.depth if request.HasField("depth") else max(parent.depth - 1, 0),
            parent=digest(chain.links[-1].grant),
        )
        return Chain(links=[*chain.links, Link(grant=self._party.signer.sign(grant))])

    def _keep(self, chain: Chain) -> None:
        grant = grants_of(chain)[-1]
        with self._party.store.transaction() as tx:
            tx.merge(ChainRow(grant_id=grant.grant_id, holder=grant.holder, chain=chain.SerializeToString()))
