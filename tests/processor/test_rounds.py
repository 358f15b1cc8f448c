"""Sites never refuse an honest lead, and refuse each way of probing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from expunge.errors import ExpungeError, Reason
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Rows
from expunge.models.rounds import Replay
from expunge.models.training import fit
from expunge_processor.flower import apps, grid, masking
from masked_sites import Sites


def records(seed=0, count=90, width=6, classes=2, sharpness=4.0):
    """Features in [0, 1] on the protocol's grid, of which the first is rare."""
    rng = np.random.default_rng(seed)
    features = np.rint(rng.random((count, width)) ** rng.integers(1, 6, width) * 1024) / 1024
    features[:, 0] = np.arange(count) < 2
    scores = (features - features.mean(axis=0)) @ rng.standard_normal((width, classes)) * sharpness
    labels = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    labels[:classes] = np.arange(classes)
    return Rows(np.column_stack([features, np.ones(count)]), labels.astype(str))


def split(rows, sites=3):
    """By label, so that no site is like another. The last has nobody."""
    order = np.argsort(rows.labels, kind="stable")
    return [rows.take(part) for part in (*np.array_split(order, sites - 1), order[:0])]


def refused(why):
    return pytest.raises(ExpungeError, match=f"refuses the lead, lead: .*{why}")


@pytest.fixture
def lead():
    """Gives the function with which a lead runs an attempt's next round."""
    with ThreadPoolExecutor(3) as pool:
        yield lambda attempt: apps.collector(attempt.job, grid.ChannelGrid(attempt.sends, pool))


@pytest.mark.parametrize(
    "kind", ["exact", "ls-svm", "ridge", "naive-bayes", "gaussian-bayes", "k-means", "newton-logistic"]
)
def test_exact_kinds_are_those_of_pooled_training_bit_for_bit(kind, monkeypatch):
    monkeypatch.setattr(masking, "NUMBERS_AT_ONCE", 30)
    sites = Sites(split(rows := records(classes=3)), kind)
    state, pooled = sites.attempt().train(), fit(sites.kind, rows)
    assert {n: a.tobytes() for n, a in state.arrays.items()} == {
        n: a.tobytes() for n, a in pooled.arrays.items()
    }


@pytest.mark.parametrize(
    ("kind", "settings", "data"),
    [
        ("logistic", {}, {}),
        ("logistic", {"l2": 1e-6}, {"sharpness": 1e3, "classes": 4}),
        ("logistic", {"l2": 1e6}, {}),
        ("svm", {}, {"classes": 3}),
        ("svm", {"smoothing": 0.002, "l2": 0.01}, {"sharpness": 30}),
    ],
)
def test_convex_weights_are_those_of_pooled_training(kind, settings, data):
    sites = Sites(split(rows := records(**data)), kind, **settings)
    state = sites.attempt().train()
    assert np.abs(state.arrays["theta"] - fit(sites.kind, rows).arrays["theta"]).max() < 1e-8
    assert np.array_equal(sites.attempt().train().arrays["theta"], state.arrays["theta"])


def test_a_step_that_overshoots_is_declined_and_halved(monkeypatch):
    pieces, read = [], masking.piece_in
    monkeypatch.setattr(masking, "piece_in", lambda reply: pieces.append(piece := read(reply)) or piece)
    sites = Sites(split(rows := records(83, count=6, width=2, classes=3)), "svm", smoothing=0.1, l2=1e-5)
    assert np.allclose(
        sites.attempt().train().arrays["theta"], fit(sites.kind, rows).arrays["theta"], atol=1e-8
    )
    assert None in pieces


NOISY = [
    ("private-logistic", {"epsilon": 0.1}),
    ("private-logistic", {"epsilon": 50.0, "l2": 0.01}),
    ("private-k-means", {"iterations": 3}),
    ("pate", {"teachers": 3}),
    ("private-sgd", {"steps": 6}),
    ("private-newton-logistic", {"steps": 4}),
    ("private-backbone", {"steps": 3}),
]


@pytest.mark.parametrize(("kind", "settings"), [*NOISY, ("network", {"rounds": 60, "hidden": 2})])
def test_other_kinds_train_and_get_no_round_more(kind, settings, lead):
    rows = records(classes=3)
    attempt = Sites(
        split(rows), kind, {"public": rows.features} if kind == "pate" else None, **settings
    ).attempt()
    job, collect, sent = attempt.job, lead(attempt), []
    state = apps.train(job.kind, job.width, job.classes, job.given, lambda b: sent.append(b) or collect(b))
    assert state.arrays["counts"].sum() == 90
    with refused("has had its last round"):
        collect(sent[-1])


def test_a_private_lead_gets_no_long_step_and_no_more_noisy_rounds(lead):
    start = {"theta": np.zeros(14), "step": np.zeros(()), "noisy_width": np.array(7.0)}
    for later, why in (
        ([start | {"theta": np.ones(14)}], "further than any step"),
        ([start] * 2, "more noisy"),
    ):
        collect = lead(Sites(split(records()), "private-sgd", steps=2).attempt())
        with refused(why):
            for broadcast in (start, *later):
                collect(broadcast)


def steps(attempt, collect, count):
    """The broadcast after so many honest rounds."""
    job = attempt.job
    broadcast = job.kind.start(job.width, job.classes, job.given)
    for _ in range(count):
        sent = {name: array for name, array in broadcast.items() if not name.startswith("lead.")}
        broadcast = job.kind.advance(job.classes, broadcast, collect(sent))
    return {name: array for name, array in broadcast.items() if not name.startswith("lead.")}


@pytest.mark.parametrize(
    ("kind", "count", "name", "change", "why"),
    [
        ("logistic", 0, "theta", 1e-6, "not the start"),
        ("logistic", 1, "theta", 1e-7, "not the Newton step"),
        ("logistic", 3, "theta", 1e-7, "not the Newton step"),
        ("logistic", 1, "theta", 1e12, "further than any step"),
        ("svm", 1, "theta", 1e-7, "not the Newton step"),
        ("svm", 1, "stage", -0.499, "not at this stage"),
        ("private-logistic", 2, "theta", 1e-6, "not the Newton step"),
        ("newton-logistic", 0, "start", 1.0, "not the start"),
        ("k-means", 0, "centres", 0.1, "not the start"),
        ("network", 2, "trial", 1e-6, "not the step that follows"),
    ],
)
def test_a_broadcast_that_is_no_real_step_is_refused_for_good(kind, count, name, change, why, lead):
    sites = Sites(split(records()), kind)
    broadcast = steps(attempt := sites.attempt(), collect := lead(attempt), count)
    with refused(why) as refusal:
        collect(broadcast | {name: np.asarray(broadcast[name] + change)})
    assert refusal.value.reason is Reason.LEAD_REFUSED and not refusal.value.transient
    with refused(why):
        sites.attempt().train()


def test_a_kind_with_no_checks_of_its_own_is_replayed(lead, monkeypatch):
    monkeypatch.setattr(Logistic, "round_checks", lambda kind, terms: Replay(kind, terms))
    sites = Sites(split(rows := records()), "logistic")
    assert np.allclose(sites.attempt().train().arrays["theta"], fit(sites.kind, rows).arrays["theta"])
    broadcast = steps(attempt := sites.attempt(), collect := lead(attempt), 1)
    with refused("not the step that follows"):
        collect(broadcast | {"theta": broadcast["theta"] * 1.0001})


def test_real_steps_do_not_go_on_after_convergence(lead):
    collect, theta = lead(Sites(split(records()), "logistic").attempt()), np.zeros((7, 1))
    with refused("after the training has converged"):
        for _ in range(15):
            total = collect({"theta": theta})
            theta = theta - np.linalg.solve(total["hessian"] + np.eye(7), total["gradient"] + theta)


def test_extra_rounds_other_classes_and_fewer_sites_are_refused(lead):
    collect = lead(Sites(split(records()), "exact").attempt())
    collect({})
    with refused("has had its last round"):
        collect({})
    for field, change, why in (
        ("classes", lambda c: c[::-1], "classes"),
        ("mask_keys", lambda k: k[:2], "a key"),
    ):
        attempt = Sites(split(records()), "exact").attempt()
        attempt.job = replace(attempt.job, **{field: change(getattr(attempt.job, field))})
        with refused(why):
            attempt.train()


def test_a_step_needs_fresh_evidence_from_every_site(lead, monkeypatch):
    gather, kept = masking.Collector._gather_evidence, []
    for alter, why in ((lambda found: found[:2], "evidence from each"), (lambda _: kept[0], "another step")):
        kept.clear()

        def altered(self, content, alter=alter):
            kept.append(gather(self, content))
            return alter(kept[-1])

        monkeypatch.setattr(masking.Collector, "_gather_evidence", altered)
        with refused(why):
            Sites(split(records()), "logistic").attempt().train()


def test_a_repeat_gets_the_same_bytes_and_another_question_is_refused():
    attempt = Sites(split(records()), "logistic").attempt()
    site, draw = attempt.rounds["site-0"], lambda: {"loss": np.random.default_rng().random(())}
    ask = partial(site.answer, 0, attempt.job.classes, statements=attempt.job.mask_keys, summarise=draw)
    start = {"theta": np.zeros((7, 1))}
    assert ask(start).piece() == ask(start).piece()
    with refused("use the masks twice"):
        ask({"theta": np.ones((7, 1))})


def test_a_late_repeat_is_no_offence_and_a_gap_is(lead):
    attempt = Sites(split(records()), "logistic").attempt()
    broadcast, site = steps(attempt, lead(attempt), 2), attempt.rounds["site-0"]
    with pytest.raises(ExpungeError) as late:
        site.answer(0, attempt.job.classes, {"theta": np.zeros((7, 1))}, (), dict)
    assert late.value.transient
    with refused("left out a round"):
        site.evidence(3, attempt.job.classes, broadcast)


def test_starting_again_gives_a_lead_no_more_questions(lead, monkeypatch):
    monkeypatch.setattr(Logistic, "max_rounds", 9)
    sites = Sites(split(records()), "logistic")
    for _ in range(4):
        sites.attempt().train()
    with refused("new questions each time"):
        for seed in range(1, 5):
            # As a lead does that is a site too, and changes its own records.
            sites.parts["site-2"] = records(seed, count=3)
            sites.attempt().train()
