"""Masked sums add up exactly, and anything short of every site's answer to one question is noise."""

from fractions import Fraction

import numpy as np
import pytest

from expunge.aggregation import words
from expunge.aggregation.exposure import exposure, is_masked
from expunge.aggregation.masks import Masks, Total, total_of
from expunge.errors import ExpungeError, InputError, Reason
from expunge.v1 import Array, Block, MaskedSums, MaskKey, ModelSpec, Order
from masked_sites import signers

ORDER = Order(change_id="1", model=ModelSpec(name="m", sites=["c", "a", "b"]))
SIGNERS, KEYRING = signers("abcd")


def agreed():
    sites = [Masks(ORDER, SIGNERS[name]) for name in "abc"]
    for site in sites:
        site.agree([each.key for each in sites], KEYRING)
    return sites


def shares(parts, *, whole):
    return [
        site.share("lead", 0, b"q", part, whole=whole) for site, part in zip(agreed(), parts, strict=True)
    ]


def test_whole_numbers_add_up_bit_for_bit():
    parts = np.random.default_rng(0).integers(-(2**51), 2**51, size=(3, 70_001))
    masked = shares([{"x": p.astype(float), "n": np.array(-0.0)} for p in parts], whole=True)
    total = total_of(share.piece() for share in masked)
    assert total["x"].tobytes() == parts.sum(axis=0).astype(float).tobytes()
    assert total["n"].shape == () and total["n"].tobytes() == bytes(8)


def test_real_numbers_add_up_as_fractions_do_in_any_order():
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((3, 500)) * 10.0 ** rng.integers(-25, 17, size=500)
    parts[:, :3] = [[1e16, 0.5, -1e-15], [-1e16, -0.5, 0], [1.0, -0.5, 0]]
    pieces = [share.piece() for share in shares([{"x": part} for part in parts], whole=False)]
    exact = np.array([float(sum(map(Fraction, column))) for column in parts.T])
    total = total_of(pieces)["x"]
    assert (np.abs(total - exact) <= 2.0**-63 + np.abs(exact) * 2.0**-52).all()
    assert total_of(pieces[::-1])["x"].tobytes() == total.tobytes()


@pytest.mark.parametrize("whole", [True, False])
def test_pieces_make_the_same_total(whole):
    sums = {"b": np.arange(12.0).reshape(3, 4).T, "a": np.arange(5.0), "empty": np.zeros((0, 3))}
    masked = shares([sums] * 3, whole=whole)
    total = Total(masked[0].piece(0, 4))
    for first in range(0, total.size, 4):
        for share in masked:
            total.add(share.piece(first, 4), first, 4)
    assert all(np.array_equal(total.sums()[name], 3 * array) for name, array in sums.items())


def test_one_answer_is_uniform_whatever_it_holds():
    piece = shares([{"x": np.zeros(20_000)}] * 3, whole=False)[0].piece()
    bits = np.unpackbits(np.frombuffer(piece.words, np.uint8)).reshape(-1, 128)
    assert np.abs(bits.mean(axis=0) - 0.5).max() < 0.03


@pytest.mark.parametrize("odd", [("auditor", 0, b"q"), ("lead", 1, b"q"), ("lead", 0, b"other"), None])
def test_masks_cancel_only_for_every_site_and_one_question(odd):
    sites, sums = agreed(), {"x": np.ones(3)}
    pieces = [site.share("lead", 0, b"q", sums, whole=True).piece() for site in sites[:2]]
    pieces += [sites[2].share(*odd, sums, whole=True).piece()] if odd else []
    with pytest.raises(InputError, match="do not cancel"):
        total_of(pieces)


def test_masks_are_never_used_twice():
    site = agreed()[0]
    site.share("lead", 1, b"q", {}, whole=True)
    site.share("auditor", 0, b"q", {}, whole=True)
    for number in (0, 1):
        with pytest.raises(ExpungeError, match="has used the masks"):
            site.share("lead", number, b"q", {}, whole=True)


def test_a_site_needs_the_key_of_every_site_and_no_other():
    a, b, c = (Masks(ORDER, SIGNERS[name]) for name in "abc")
    with pytest.raises(ExpungeError, match="does not have the other sites' keys"):
        a.share("lead", 0, b"", {}, whole=True)
    forged = Masks(ORDER, SIGNERS["d"]).key
    forged.signer = "c"
    stale = Masks(Order(change_id="0", model=ORDER.model), SIGNERS["c"]).key
    weak = SIGNERS["c"].sign(MaskKey(model="m", change_id="1", public_key=bytes(32)))
    outsider = Masks(ORDER, SIGNERS["d"]).key
    for last in ([], [b.key], [forged], [stale], [weak], [outsider], [c.key, outsider]):
        with pytest.raises(ExpungeError):
            a.agree([a.key, b.key, *last], KEYRING)
    assert not a.agreed


@pytest.mark.parametrize("value", [2.0**61, -(2.0**61), np.inf, np.nan])
def test_overflow_is_refused(value):
    for whole in (True, False):
        with pytest.raises(InputError) as refusal:
            words.encode(np.array([0, value]), whole=whole, addends=3)
        assert refusal.value.reason is Reason.TOO_LARGE


def test_malformed_sums_are_refused():
    with pytest.raises(InputError, match="whole numbers"):
        words.encode(np.array([0.5]), whole=True, addends=1)
    good = shares([{"x": np.ones(3)}] * 3, whole=True)[0].piece()
    for bad in ({"whole": False}, {"first": 2}, {"words": bytes(8)}, {"shapes": {"y": Array(shape=[3])}}):
        with pytest.raises(InputError, match=r"differ in shape|not the piece"):
            Total(good).add(MaskedSums(**{"shapes": good.shapes, "whole": True, "words": good.words} | bad))
    with pytest.raises(InputError, match="too large"):
        Total(MaskedSums(shapes={"x": Array(shape=[2**31, 2**31])}))


@pytest.mark.parametrize(
    ("sites", "masked", "masks", "said"),
    [
        ("abc", True, True, ""),
        ("bc", True, True, ""),
        ("ab", True, True, "a can subtract its own sums from the total, and so read those of b"),
        ("b", True, True, "a can read those of b"),
        ("a", True, False, "only a has its records"),
        ("abc", False, False, "masking is off"),
        ("abc", None, True, "may have read"),
    ],
)
def test_too_few_sites_are_said_plainly(sites, masked, masks, said):
    spec = ModelSpec(
        holder="a", kind="exact", layout=[Block(shape="dense", size=2)], sites=list(sites), masked=masked
    )
    assert is_masked(spec) is masks and said in exposure(spec, {}) and bool(exposure(spec, {})) == bool(said)


@pytest.mark.parametrize(
    ("kind", "subjects", "said"),
    [
        ("exact", (9, 9, 0), "too few sites"),
        ("exact", (9, 1, 1), "no more subjects than it has features"),
        ("naive-bayes", (9, 1, 1), ""),
        ("logistic", (9, 9, 9), "could steer"),
        ("private-k-means", (9, 9, 9), "sees the totals without it"),
    ],
)
def test_what_else_the_lead_can_read_is_said_too(kind, subjects, said):
    spec = ModelSpec(
        holder="a", kind=kind, layout=[Block(shape="dense", size=2)], sites=list("abc"), masked=True
    )
    found = exposure(spec, dict(zip("abc", subjects, strict=True)))
    assert said in found and bool(found) == bool(said)
