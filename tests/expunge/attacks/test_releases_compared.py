"""The attacks on consecutive releases, against retraining and the releases' true law."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import real_data
from expunge.arrays import GRID
from expunge.attacks import Differencing, Identification, Observed, Sample, model_of, weights_of
from expunge.attacks.extraction import visible
from expunge.attacks.target import design_of
from expunge.data.options import ReadOptions
from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import Rows
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.noise import Seeded, drawing_from
from expunge.privacy import draws

CLASSES = np.array(["a", "b", "c"])
LAYOUT = Layout((*[Block(Shape.CHOICE, 4)] * 4, Block(Shape.SCALE, 5)))


def rows(sample, layout=None):
    return Rows(design_of(sample.features, layout), CLASSES[sample.labels])


def people(count, layout=LAYOUT, seed=0):
    rng = np.random.default_rng(seed)
    return Sample(layout.synthesise(count, rng) * GRID, rng.integers(0, 3, count))


def consecutive_draws(count, size, source):
    """By the auditor's own process."""
    slow = draws.normal(source, size)
    for _ in range(count):
        standard, slow = draws.following(slow, source)
        yield standard


def releases(kind, states, source):
    drawn = consecutive_draws(len(states), kind.draw_count(states[0]), source)
    return [kind.release(state, kind.noise * each) for state, each in zip(states, drawn, strict=True)]


@pytest.mark.parametrize("expansion", [None, Expansion(), Expansion(40), Expansion(600)], ids=str)
def test_the_weights_that_queries_show_give_every_records_scores(expansion):
    layout = Layout((Block(Shape.DENSE, 3), *LAYOUT.blocks), expansion)
    sample, kind = people(80, layout), Exact()
    state, asked = fit(kind, rows(sample, layout)), []
    drawn = np.random.default_rng(0).normal(size=kind.draw_count(state))

    def model(features):
        layout.check(np.rint(features / GRID).astype(np.int16))
        asked.append(len(features))
        return model_of(kind, state, CLASSES.tolist(), drawn, layout=layout)(features)

    found, served = weights_of(model, layout), kind.release(state, drawn)
    features = rows(sample, layout).features
    np.testing.assert_allclose(features @ found, features @ served, atol=1e-10)
    np.testing.assert_allclose(visible(kind.weights(state), layout), kind.weights(state), atol=1e-8)
    assert len(asked) == 1


def test_the_likelihood_is_the_true_density_of_the_releases_after_real_retraining():
    sample, kind = people(30, Layout((Block(Shape.DENSE, 4),))), Exact(noise=0.3)

    def without(*gone):
        return fit(kind, rows(sample[np.delete(np.arange(30), gone)]))

    # The attacker erases 29 before, and 28 after, the unknown person.
    known = [without(), without(29), without(29), without(29, 28)]
    served = releases(kind, [*known[:2], without(29, 0), without(29, 28, 0)], Seeded(0))
    seen = [Observed.of(kind, state, weights) for state, weights in zip(known, served, strict=True)]
    ours = Identification(kind, sample[:6], seen[1]).log_likelihoods(seen[:2], seen[2:], 0.3, np.arange(6))
    lags, theirs = np.arange(4.0), []
    for one in range(6):
        states = [*known[:2], without(29, one), without(29, 28, one)]
        terms = [np.column_stack([kind.noise_term(s, z).ravel() for z in np.eye(15)]) for s in states]
        correlations = draws.correlation(lags[:, None] - lags) * 0.3**2
        covariance = np.block(
            [[correlations[i, j] * terms[i] @ terms[j].T for j in range(4)] for i in range(4)]
        )
        mean = np.ravel([kind.weights(state) for state in states])
        theirs.append(multivariate_normal(mean, covariance).logpdf(np.ravel(served)))
    np.testing.assert_allclose(ours - ours[0], np.array(theirs) - theirs[0], atol=1e-7)


def picked(kind, span, trials=60):
    """How often each attacker names the right one of 150."""
    sample, source, hits = people(150), Seeded(0), []
    state = fit(kind, rows(sample))
    attack = Identification(kind, sample, known := Observed.of(kind, state, kind.weights(state)))
    for one in range(trials):
        served = releases(kind, [state] * span + [kind.forget(state, rows(sample[[one]]))] * span, source)
        seen = [replace(known, served=weights) for weights in served]
        picks = attack.pick(seen[:span], seen[span:], kind.noise)
        hits.append([picks.likelihood == one, picks.direction == one, picks.informed == one])
    return np.mean(hits, axis=0)


def test_noise_stops_picking_out_and_averaging_wins_some_back():
    assert (picked(Exact(noise=0), 1) == 1).all()
    assert picked(Exact(), 1).max() < 0.15
    assert (picked(Exact(noise=0.1), 25) > picked(Exact(noise=0.1), 1) + 0.1).all()


def differenced(kind, layout, members, public, trials, release=releases, *, knows_h=False):
    """The share recovered, that by guessing the commonest, and the share of records that came back whole."""
    state, source, found = fit(kind, rows(members, layout)), Seeded(0), []
    attack = Differencing(kind, layout, public, len(members))
    commonest = attack.guessing.commonest(public, len(state.classes))
    for one in range(trials):
        after = kind.forget(state, rows(members[[one]], layout))
        hessian = kind.factor(after) @ kind.factor(after).T if knows_h else None
        beliefs = attack.beliefs(*release(kind, [state, after], source), hessian)
        record = members.features[one], members.labels[one]
        ours, blind = (attack.guessing.recovered(each, *record) for each in (beliefs, commonest))
        found.append((ours.share, blind.share, ours.whole))
    return np.mean(found, axis=0)


def test_noise_that_cancels_across_the_classes_would_give_the_record_away():
    def centred(kind, states, source):
        served = zip(states, releases(kind, states, source), strict=True)
        return [each - (each - kind.weights(state)).mean(axis=1, keepdims=True) for state, each in served]

    arguments = Exact(), LAYOUT, people(400), people(2_000, seed=1), 12
    assert differenced(*arguments, centred, knows_h=True)[0] > 0.8
    assert differenced(*arguments, knows_h=True)[0] < 0.5


@pytest.mark.parametrize("knows_h", [False, True])
def test_expanded_records_come_back_without_noise_and_not_with_it(knows_h):
    arguments = Layout(LAYOUT.blocks, Expansion(60)), people(600), people(3_000, seed=1), 8
    assert differenced(Exact(noise=0), *arguments, knows_h=knows_h)[0] > 0.9
    assert differenced(Exact(), *arguments, knows_h=knows_h)[0] < 0.55


def test_releases_that_cannot_be_compared_are_refused():
    sample, kind = people(30), Exact()
    weights = kind.weights(state := fit(kind, rows(sample)))
    with pytest.raises(InputError, match="same features and classes"):
        Differencing(kind, LAYOUT, sample, 30).beliefs(weights, weights[:, :2])
    known = Observed.of(kind, state, weights)
    with pytest.raises(InputError, match="a release from before"):
        Identification(kind, sample, known).pick([], [known], kind.noise)


@cache
def real(name, members, public):
    options = ReadOptions(columns=("outcome", "text"), quotes=False) if name.endswith("tsv") else None
    table = read_table(real_data.require(f"data/{name}"), label="outcome", options=options)
    table = table.taken(range(members + public))
    with drawing_from(Seeded(0)):
        schema = table.taken(range(members * 5 // 4)).draft().schema
    sample = Sample(table.encode(schema) * GRID, np.unique(table.labels, return_inverse=True)[1])
    return schema.layout, sample[:members], sample[members:]


def test_real_records_come_back_whole_without_noise():
    recovered, _, whole = differenced(Exact(noise=0), *real("adult.csv", 1_600, 5_000), 40)
    assert recovered > 0.88 and whole >= 0.55


def test_real_messages_words_come_back_without_noise():
    assert differenced(Exact(noise=0), *real("sms-spam.tsv", 800, 200), 10)[0] >= 0.62


@pytest.mark.parametrize(
    "data", [("adult.csv", 1_600, 5_000), ("sms-spam.tsv", 800, 200)], ids=["adult", "sms"]
)
def test_real_records_under_noise_give_the_commonest_guess_and_no_worse(data):
    recovered, blind, _ = differenced(Exact(), *real(*data), 12 if data[0].endswith("tsv") else 30)
    assert abs(recovered - blind) < 0.04
