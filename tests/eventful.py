"""A run in which each person meets another fate, for the tests of the histories and of their pages."""

from contextlib import contextmanager

from client_faults import write_table
from expunge.vocabulary import Exemption, Ground, Right
from expunge_operator import actions
from simulations import started

MARKUP = "<b id=planted>a claim</b>;=1+1"
FATES = ("gone", "back", "partly", "held", "twice", "expired", "cheated", "stuck", "restricted", "stays")
IDS = [*FATES, *(f"p{number}" for number in range(30)), "=1+1"]


@contextmanager
def eventful(home):
    """The session, after everything has happened. `cloud`, which holds the replica, is then down."""
    rows = ([subject, 20 + n * 7 % 50, ("no", "yes")[n % 3 == 0]] for n, subject in enumerate(IDS))
    settings = {
        "title": "A year at the bank",
        "controller": {"name": "bank"},
        "data": {"path": write_table(home / "people.csv", rows), "label": "outcome", "subject": "email"},
        "purposes": [{"name": "credit"}, {"name": "offers"}, {"name": "fraud", "bases": ["contract"]}],
        "processors": ["vendor", "cloud", {"name": "agency", "cheat": "does-nothing", "cheat_after": 7}],
        "grants": [
            {"to": "vendor", "sub_processors": ["cloud", "agency"], "expires_days": 400},
            {"from": "vendor", "to": "cloud"},
            {"from": "vendor", "to": "agency"},
        ],
        "models": [
            {"name": "score", "purpose": "credit", "holder": "vendor"},
            {"name": "copy", "source": "score", "relation": "replica", "holder": "cloud"},
            {"name": "chart", "source": "score", "relation": "other", "holder": "vendor"},
            {"name": "churn", "purpose": "offers", "holder": "agency"},
        ],
        "escrow": True,
        "keep_records": True,
    }
    with started(home / "run", **settings) as session:
        actions.set_up(session)
        client = session.client
        client.erase("gone", Ground.UNLAWFUL)
        client.erase("back", purposes=["credit"])
        client.consent(["back"], ["credit"], expires_days=300)
        client.change_model("score", "join")
        client.erase("partly")
        client.hold("held", Exemption.LEGAL_CLAIMS, MARKUP, days=200, hold_id="suit")
        client.erase("held", Ground.OBJECTION, ["credit"])
        for subject in ("twice", "twice", "=1+1"):
            client.erase(subject, Ground.UNLAWFUL)
        client.consent(["expired"], ["offers"], expires_days=5)
        client.exercise("restricted", Right.RESTRICT)
        client.advance(10)
        client.settle()
        for subject in ("p0", "p1", "cheated"):
            client.erase(subject, purposes=["offers"])
        client.fleet.stop("cloud")
        client.erase("stuck", purposes=["credit"])
        client.extend("stuck", "volume")
        client.advance(40)
        client.settle()
        yield session
