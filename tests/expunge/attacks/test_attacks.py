"""Each attack works on a model that holds the people, and fails once they are erased."""

import numpy as np
import pytest
from PIL import Image

import real_data
from expunge import attacks
from expunge.arrays import GRID
from expunge.attacks import Sample, model_of, separation, trainer
from expunge.attacks.target import design_of
from expunge.data.bundled import bundled_table
from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape
from expunge.models.capabilities import layout_for
from expunge.models.convex.hinge import Hinge
from expunge.models.convex.logistic import Logistic
from expunge.models.kind import Rows, State
from expunge.models.summation.exact import Exact
from expunge.models.summation.least_squares import LeastSquaresSvm
from expunge.models.training import fit


def encoded(table, drafted=None):
    schema, classes = (
        table.taken(range(drafted or len(table.labels))).draft().schema,
        sorted(set(table.labels)),
    )
    sample = Sample(table.encode(schema) * GRID, np.searchsorted(classes, table.labels))
    return sample[np.random.default_rng(0).permutation(len(sample))], classes, schema.layout


def rows(sample, classes, layout=None):
    return Rows(design_of(sample.features, layout), np.array(classes)[sample.labels])


@pytest.fixture(scope="module")
def digits():
    return encoded(bundled_table("digits"))


@pytest.fixture(scope="module")
def adult():
    """With the schema of the 2,000 who are trained on."""
    return encoded(read_table(real_data.require("data/adult-test.csv"), label="outcome"), 2_000)


def test_membership_shows_before_an_erasure_and_not_after(digits):
    (sample, classes, _), kind = digits, Exact(noise=0)
    state = fit(kind, rows(sample[:500], classes))
    before, after = (
        model_of(kind, s, classes) for s in (state, kind.forget(state, rows(sample[:100], classes)))
    )
    candidates, member = sample[np.r_[:100, 500:600]], np.arange(200) < 100
    shadowing = trainer(kind, classes), sample[600:], 500
    aucs = []
    for attack in (
        attacks.loss_threshold(candidates, kind.loss),
        attacks.single_shadow(candidates, *shadowing),
        attacks.shadow_models(candidates, kind.loss, *shadowing, shadows=4),
        attacks.likelihood_ratio(candidates, kind.loss, *shadowing),
    ):
        aucs.append(separation("", attack(before), member).auc)
        assert separation("", attack(after), member).auc.includes(0.5)
    assert min(auc.low for auc in aucs) > 0.75
    assert aucs[-1].value > max(auc.value for auc in aucs[:-1])


def test_shadow_models_have_their_kinds_noise(digits):
    sample, classes, _ = digits
    for kind, apart in (Exact(noise=0), False), (Exact(), True):
        train = trainer(kind, classes)
        one, other = (train(sample.features[:200], sample.labels[:200])(sample.features) for _ in range(2))
        assert (np.abs(one - other).mean() > 0.05) == apart


def test_shadow_models_take_a_subjects_records_together():
    people = np.repeat(np.arange(20), 2)
    sample, trained = Sample(people[:, None] / 20, people % 2, people), []

    def train(features, labels):
        trained.append(np.unique(features, return_counts=True)[1].tolist())
        return lambda shown: np.hstack([shown, -shown])

    attacks.likelihood_ratio(sample[:12], Exact().loss, train, sample[12:], 10, shadows=4)
    attacks.single_shadow(sample[:12], train, sample[12:], 9)
    assert trained == [[2] * 5] * 5


def test_a_hidden_column_is_inferred_for_members_only():
    layout, rng = Layout((Block(Shape.DENSE, 150), Block(Shape.CHOICE, 4))), np.random.default_rng(0)
    sample, kind = (
        Sample(layout.synthesise(900, rng) * GRID, rng.integers(0, 5, 900)),
        Exact(l2=0.01, noise=0),
    )
    train, members, rest = trainer(kind, list("abcde")), sample[:150], (sample[150:300], sample[300:600])
    holding, lacking = (
        attacks.infer_attribute(train(s.features, s.labels), kind.loss, layout, 1, members, *rest)
        for s in (members, sample[750:])
    )
    assert holding.members.low > 0.9 and holding.advantage.low > 0.5 and holding.baseline < 0.35
    assert lacking.advantage.includes(0)
    with pytest.raises(InputError, match="categories"):
        attacks.infer_attribute(lambda features: features, kind.loss, layout, 0, members, *rest)


def test_inversion_recovers_faces_but_not_an_erased_one():
    folder, classes = real_data.require("data/faces"), [f"s{person}" for person in range(1, 41)]
    pictures = [Image.open(folder / name / f"{i}.pgm").reduce(4) for name in classes for i in range(1, 11)]
    faces = Sample(np.reshape(pictures, (400, -1)) / 255, np.repeat(np.arange(40), 10))
    training, gallery = faces[np.arange(400) % 10 < 7], faces[np.arange(400) % 10 >= 7]
    kind, width = Exact(l2=10), faces.features.shape[1]
    state = fit(kind, rows(training, classes))
    recovered = attacks.invert(model_of(kind, state, classes), width, range(40))
    found = attacks.recognise(recovered, range(40), gallery)
    assert found.identified.value >= 0.9 and found.matches[0] == 0
    after = kind.forget(state, rows(training[:7], classes))
    assert "s1" not in after.classes
    np.testing.assert_array_equal(kind.weights(after), kind.weights(fit(kind, rows(training[7:], classes))))
    recovered = attacks.invert(model_of(kind, after, classes[1:]), width, range(39))
    assert 0 not in attacks.recognise(recovered, range(1, 40), gallery).matches


def test_further_steps_follow_a_model_that_is_not_linear():
    secret = np.random.default_rng(0).uniform(0.1, 0.9, 30)

    def model(pictures):
        return np.column_stack([-((pictures - secret) ** 4).sum(axis=1), np.zeros(len(pictures))])

    one, many = (attacks.invert(model, 30, [0], steps=steps, contrast=0.23)[0] for steps in (1, 10))
    assert np.linalg.norm(many - secret) < 0.7 * np.linalg.norm(one - secret)


def erasures(adult, kind, erase, attack):
    """The likeness of what the attack rebuilds, for each of eight people erased alone."""
    sample, classes, layout = adult
    layout = layout_for(kind, layout)
    state, found = fit(kind, rows(sample[:2_000], classes, layout)), []
    for i in range(8):
        before, after = (
            model_of(kind, s, classes, layout=layout)
            for s in (state, erase(state, rows(sample[[i]], classes, layout)))
        )
        if attack is attacks.from_leftover:
            rebuilt = attack(kind, layout, after, sample[np.delete(np.arange(2_000), i)])
        else:
            rebuilt = attack(kind, layout, before, after, sample[3_000:8_000], 2_000)
        found.append(attacks.likeness(rebuilt, sample.features[i], sample.features[2_000:3_000]))
    return np.median([f.cosine for f in found]), np.mean([f.closer for f in found])


def test_the_leftover_gives_a_record_away_after_the_papers_q1_but_not_after_an_exact_erasure(adult):
    def papers_q1(state, record):
        gradient = Logistic().summarise(record, state.classes, state.arrays)["gradient"]
        theta = state.arrays["theta"] + np.linalg.solve(state.arrays["hessian"], gradient)
        return State(state.classes, state.arrays | {"theta": theta})

    cosine, closer = erasures(adult, Logistic(), papers_q1, attacks.from_leftover)
    assert cosine > 0.98 and closer < 0.01
    cosine, closer = erasures(adult, Exact(), Exact().forget, attacks.from_leftover)
    assert cosine < 0.8 and closer > 0.2


@pytest.mark.parametrize(
    "kind", [Exact(), Logistic(), LeastSquaresSvm(), Hinge()], ids=lambda kind: kind.name
)
def test_two_versions_give_a_record_away(adult, kind):
    cosine, closer = erasures(adult, kind, kind.forget, attacks.from_versions)
    assert cosine > 0.95 and closer < 0.01


def test_unusable_models_and_records_are_refused(digits):
    sample, _, layout = digits
    with pytest.raises(InputError, match="linear"):
        attacks.from_leftover(Exact(), layout, lambda features: features[:, :10] ** 2, sample)
    with pytest.raises(InputError, match="finite scores"):
        attacks.loss_threshold(sample, Exact().loss)(lambda features: features * np.nan)
    with pytest.raises(InputError, match="score columns"):
        attacks.loss_threshold(sample, Exact().loss)(lambda features: features[:, :3])
    with pytest.raises(InputError, match="no other class"):
        attacks.invert(lambda features: features[:, :3], 5, [3])
    with pytest.raises(InputError, match="position"):
        Sample(sample.features, sample.labels.astype(str))
