import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier

from expunge.arrays import GRID
from expunge.errors import InputError
from expunge.networks import as_given, as_module
from simulations import bundled, trained, verdicts


def mlp(**settings):
    return MLPClassifier([4], solver="lbfgs", alpha=1, max_iter=2_000, random_state=0, **settings)


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegression(fit_intercept=False), mlp()])
@pytest.mark.parametrize("names", [["9", "10"], ["2", "10", "9"]])
def test_a_module_has_scikit_learns_probabilities(model, names):
    X = np.random.default_rng(0).random((60, 3))
    model.fit(X, np.array(names)[(X[:, 0] * len(names)).astype(int)])
    by_value = np.argsort(model.classes_.astype(int))
    assert np.allclose(
        as_module(model)(torch.tensor(X)).softmax(1).detach(), model.predict_proba(X)[:, by_value]
    )


@pytest.mark.parametrize("model", [Ridge(), LogisticRegression()])
def test_other_models_are_refused(model):
    with pytest.raises(InputError, match="only a fitted"):
        as_module(model)


def test_an_adopted_model_is_served_erased_from_and_retired_with_a_class(tmp_path):
    table = bundled("iris").taken(range(101))
    schema = table.draft().schema
    encoded = table.encode(schema)
    model = mlp(activation="tanh").fit(encoded * GRID, table.labels)
    save_file(as_given(as_module(model), [encoded.shape[1]]), tmp_path / "given")
    plan = {"name": "m", "kind": "network", "given": tmp_path / "given", "settings": {"noise": 0}}
    with trained(tmp_path / "run", table=table, schema=schema, models=[plan]) as client:
        before = client.predict("m", encoded)[1]
        assert np.allclose(softmax(before, axis=1), model.predict_proba(encoded * GRID))
        request = client.erase("1")
        assert [(f.verdict, f.guarantee, f.attested) for f in request.findings] == [
            ("step-applied", "approximate", True)
        ]
        assert not np.array_equal(client.predict("m", encoded)[1], before)
        # Only the operator could give it weights again, so no retraining is promised.
        assert "m at a will be retired on" in client.erase("2", by_controller=True).reason
        assert verdicts(client.erase("101")) == {"m": "retired"}
