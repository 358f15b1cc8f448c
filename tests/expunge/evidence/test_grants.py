import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from expunge.errors import ExpungeError, Reason
from expunge.evidence.grants import verify_chain
from expunge.evidence.signing import Keyring, Signer, digest
from expunge.v1.statements_pb2 import Authorisation, Chain, Grant, Link, PartyKey

SIGNERS = {name: Signer(name, Ed25519PrivateKey.generate()) for name in ("controller", *"abc")}
KEYRING = Keyring(
    PartyKey(
        name=name,
        role="controller" if name == "controller" else "processor",
        signing_keys=[signer.public_key],
    )
    for name, signer in SIGNERS.items()
)


def chain(signer="a", authoriser="controller", **second):
    terms = {"purposes": ["x", "y"], "expires": {"seconds": 100}}
    first = SIGNERS["controller"].sign(Grant(grant_id="1", issuer="controller", holder="a", depth=2, **terms))
    terms |= {"grant_id": "2", "issuer": "a", "holder": "b", "depth": 1, "parent": digest(first)}
    grant = SIGNERS[signer].sign(Grant(**terms | second))
    authorisation = authoriser and SIGNERS[authoriser].sign(Authorisation(grant=digest(grant)))
    return Chain(links=[Link(grant=first), Link(grant=grant, authorisation=authorisation)])


def test_a_narrower_hop_is_in_force():
    hops = verify_chain(
        chain(purposes=["x"], expires={"seconds": 60}), KEYRING, now=59, holder="b", purpose="x"
    )
    assert [hop.holder for hop in hops] == ["a", "b"]


@pytest.mark.parametrize(
    ("built", "checked", "reason"),
    [
        ({"purposes": ["x", "z"]}, {}, Reason.GRANT_WIDENED),
        ({"expires": {"seconds": 101}}, {}, Reason.GRANT_WIDENED),
        ({"expires": None}, {}, Reason.GRANT_WIDENED),
        ({"depth": 2}, {}, Reason.GRANT_WIDENED),
        ({"sub_processors": ["c"]}, {}, Reason.GRANT_WIDENED),
        ({"notice_days": 0}, {}, Reason.GRANT_WIDENED),
        ({"holder": "a"}, {}, Reason.GRANT_CYCLE),
        ({"holder": "controller"}, {}, Reason.GRANT_CYCLE),
        ({"holder": "nobody"}, {}, Reason.GRANT_BROKEN),
        ({"parent": bytes(32)}, {}, Reason.GRANT_BROKEN),
        ({"issuer": "c"}, {}, Reason.GRANT_BROKEN),
        ({"signer": "c"}, {}, Reason.BAD_SIGNATURE),
        ({"authoriser": "a"}, {}, Reason.BAD_SIGNATURE),
        ({"authoriser": None}, {}, Reason.NOT_AUTHORISED),
        ({}, {"now": 100}, Reason.GRANT_EXPIRED),
        ({}, {"revoked": ["1"]}, Reason.GRANT_REVOKED),
        ({}, {"holder": "c"}, Reason.GRANT_BROKEN),
        ({"purposes": ["x"]}, {"purpose": "y"}, Reason.NOT_AUTHORISED),
    ],
)
def test_a_broken_rule_is_named(built, checked, reason):
    with pytest.raises(ExpungeError) as refusal:
        verify_chain(chain(**built), KEYRING, **{"now": 50} | checked)
    assert refusal.value.reason is reason


def test_an_authorisation_covers_one_grant():
    borrowed = chain(holder="c")
    borrowed.links[1].authorisation.CopyFrom(chain().links[1].authorisation)
    with pytest.raises(ExpungeError, match="another grant"):
        verify_chain(borrowed, KEYRING, now=50)
