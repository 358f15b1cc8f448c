import numpy as np
import pytest
from typer.testing import CliRunner

from expunge.errors import ExpungeError, InputError
from expunge.models.kind import Rows
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.vocabulary import Right
from expunge_cli import app
from expunge_operator import actions
from expunge_operator.purging import TrustedExamples, rank_subjects
from expunge_sim.events.operations import PurgeEvent
from received.watching import secrets_in, watching, who_got
from simulations import scenario, started, trained

DATA = {
    "bundled": "iris",
    "limit": 90,
    "holdout": 0.5,
    "poison": {"subjects": 3, "label": "SETOSA", "copies": 20},
}
MODELS = [
    {"name": "exact", "settings": {"l2": 30}},
    {"name": "logistic", "kind": "logistic", "audit": "q2", "settings": {"l2": 30}, "purpose": "other"},
    {"name": "bayes", "kind": "gaussian-bayes"},
    {"name": "copy", "source": "exact", "relation": "replica", "holder": "a"},
]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    purposes = [{"name": "training"}, {"name": "other"}]
    with started(
        tmp_path_factory.mktemp("run"), data=DATA, models=MODELS, purposes=purposes, escrow=True
    ) as made:
        actions.set_up(made)
        yield made


def test_the_ranking_is_that_of_a_small_loss_of_weight(stage):
    client, population = stage.client, stage.client.population
    layout = population.schema.layout
    examples, rows = TrustedExamples.of(client).ranking, population.records_of(population.members, layout)
    state, features = fit(Exact(l2=30), rows), layout.design(examples.encoded)
    owners = np.array([s for s in population.members for _ in population.rows[s]])

    def loss(subject):
        weighted = rows.features.T * np.where(owners == subject, 0.999, 1)
        hessian = weighted @ rows.features + 30 * np.eye(len(weighted))
        weights = np.linalg.solve(hessian, weighted @ rows.targets(state.classes))
        return np.square(features @ weights - Rows(features, examples.labels).targets(state.classes)).sum()

    with watching() as received:
        assert rank_subjects(client, "exact", examples, 5) == sorted(population.members, key=loss)[:5]
    assert "auditor" not in who_got(received, [secret for each in secrets_in(client) for secret in each])
    assert set(rank_subjects(client, "logistic", examples, 3)) == set(population.poisoners)
    assert sum(entry.startswith("ranking") for entry in client.log()) >= 2


def test_the_two_halves_share_no_subject(stage):
    trial, population = TrustedExamples.of(stage.client), stage.client.population
    halves = [*map(bytes, trial.ranking.encoded), *map(bytes, trial.measuring.encoded)]
    assert sorted(halves) == sorted(
        bytes(population.encoded[population.rows[s]]) for s in population.held_out
    )


@pytest.mark.parametrize(("model", "cause"), [("bayes", "cannot rank"), ("copy", "its source's")])
def test_some_models_cannot_rank(stage, model, cause):
    with pytest.raises(ExpungeError, match=cause):
        rank_subjects(stage.client, model, TrustedExamples.of(stage.client).ranking, 3)


def test_a_restricted_subject_is_not_ranked_and_a_weak_purge_is_not_as_expected(stage):
    client, (restricted, *_) = stage.client, stage.client.population.poisoners
    client.exercise(restricted, Right.RESTRICT)
    assert restricted not in rank_subjects(client, "exact", TrustedExamples.of(client).ranking, 1_000)
    PurgeEvent(do="purge", model="exact", count=1, open_escrow=True, recovers=0.9).act(stage)
    assert len(stage.unmet) == 1 and "at least 90%" in stage.unmet[0]
    assert [client.model(name).subjects for name in ("exact", "logistic")] == [44, 45]
    client.exercise(restricted, Right.UNRESTRICT)


def test_it_takes_escrow_and_an_order(tmp_path):
    with pytest.raises(InputError, match="open_escrow"):
        scenario(events=[{"do": "purge", "model": "model", "count": 1}])
    refused = CliRunner().invoke(app, ["purge", str(tmp_path), "model", "--count", "1"])
    assert "--open-escrow" in str(refused.exception)
    with (
        trained(tmp_path, data=DATA | {"limit": 30}) as client,
        pytest.raises(ExpungeError, match="needs escrow"),
    ):
        rank_subjects(client, "model", TrustedExamples.of(client).ranking, 1)
