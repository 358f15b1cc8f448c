"""Fetching the draws of a new version's release from the auditor."""

from expunge.errors import ExpungeError, Reason
from expunge.models.kind import Kind, State
from expunge.models.releases import Noisy
from expunge.runtime.party import Party
from expunge.v1 import Draws, DrawsRequest, Signed


def fetch_draws(party: Party, order: Signed, kind: Kind, state: State | None) -> Draws | None:
    """None for a version that is retired, or served exactly. Raises `UNAVAILABLE` if the auditor is down."""
    if state is None or not (isinstance(kind, Noisy) and kind.noise):
        return None
    request = DrawsRequest(order=order, count=kind.draw_count(state))
    draws = party.peers.auditor.bulk(lambda stub: stub.GetDraws, request, Draws)
    if list(draws.values.shape) != [request.count]:
        raise ExpungeError(Reason.UNAVAILABLE, "the auditor did not send as many draws as the release takes")
    return draws
