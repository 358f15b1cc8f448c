"""Sites that mask wrongly, or let their lead probe. The suite plays the lead, so a class can be changed."""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from broken_parties.breaking import breaks
from expunge.aggregation import masks
from expunge.models.convex import rounds as newton
from expunge.models.rounds import RoundChecks
from expunge_processor import rounds, site

SUCCEEDED = "but the call succeeded"


@breaks("processor.mask.key", "two trainings have the same key")
def keeps_one_key(p):
    key = X25519PrivateKey.generate()
    p.patch(masks, "X25519PrivateKey", type("Fixed", (), {"generate": lambda: key}))


@breaks("processor.mask.total", "its pieces are not those")
def starts_each_pieces_stream_again(p):
    counter = masks.modes.CTR
    p.patch(masks, "modes", type("Modes", (), {"CTR": lambda _: counter(bytes(16))}))


@breaks("processor.mask.required", "a round with no masks")
def answers_in_the_clear(p):
    p.returns(site, "is_masked", False)


@breaks("processor.mask.every-site", "a site left out")
def masks_for_any_sites(p):
    p.patch(masks, "signed_by_each", lambda order, keys, what: {key.signer: key for key in keys})


@breaks("processor.mask.once", SUCCEEDED)
def knows_a_round_by_its_number_alone(p):
    p.returns(rounds, "commit_state", b"")


@breaks("processor.rounds.start", "a first θ that is not zero")
def starts_anywhere(p):
    p.returns(RoundChecks, "begin")


@breaks("processor.rounds.limit", "twenty Newton steps")
def goes_on_after_convergence(p):
    p.patch(newton, "MOST_SMALL_STEPS", 100)


@breaks("processor.rounds.step", "no real step")
def ignores_the_evidence(p):
    p.returns(newton.NewtonChecks, "confirm")


@breaks("processor.rounds.decline", "whose risk is above the first")
def answers_any_theta(p):
    p.returns(newton.NewtonChecks, "declines", False)


@breaks("processor.rounds.reported", "it reports no refusal")
def forgets_a_refusal(p):
    p.alters_request("Release", lambda request: p.servicer.site._leads.clear())
