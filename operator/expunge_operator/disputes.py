"""Disputing a saved answer, and telling the user of the auditor's ruling."""

from expunge.v1 import Ruling, SavedAnswer
from expunge_operator.session import Session


def dispute(session: Session, answer: SavedAnswer, *, show_records: bool = False) -> Ruling:
    """Raises `BAD_PROOF` unless the auditor finds the answer false."""
    ruling = session.client.as_customer.dispute(answer, show_records=show_records)
    session.say(
        f"The auditor upholds a dispute of {ruling.holder}'s answer from {ruling.model}: {ruling.finding}."
    )
    if ruling.retired:
        session.say(f"  {ruling.model} has been retired since, so nothing is revoked.")
    else:
        session.say(
            f"  Certificates revoked by this: {ruling.revoked:,}. {ruling.model} must now be retired."
        )
    session.client.wait_for()
    return ruling
