"""A noisy model of few pictures gets a larger λ, so that its answers stay useful."""

import numpy as np

from expunge_operator.plan import ModelPlan
from simulations import trained

PICTURES = {"bundled": "digit-images", "filters": 16, "limit": 500, "holdout": 0.4}


def test_few_pictures_get_a_penalty_that_keeps_the_noise_small(tmp_path):
    settings = {"usual": {}, "chosen": {"l2": 1}, "bare": {"noise": 0}}
    models = [{"name": name, "settings": own} for name, own in settings.items()]
    with trained(tmp_path, data=PICTURES, models=models) as client:
        stated = {name: dict(client.model(name).spec.settings) for name in settings}
        assert stated == settings | {"usual": {"l2": 32}}
        assert client.create_model(ModelPlan(name="usual")).spec == client.model("usual").spec
        population = client.population
        rows = [row for subject in population.held_out for row in population.rows[subject]]
        right = {}
        for name in settings:
            classes, scores = client.predict(name, population.encoded[rows])
            right[name] = np.mean(
                np.array(classes)[scores.argmax(1)] == np.array(population.table.labels)[rows]
            )
        assert right["usual"] > right["chosen"]
        assert population.cautions() == []


def test_a_table_keeps_its_penalty(tmp_path):
    with trained(tmp_path, data={"limit": 40}) as client:
        assert not client.model("model").spec.settings


def test_a_run_with_more_features_than_records_says_what_the_noise_costs(tmp_path):
    with trained(tmp_path, data=PICTURES | {"limit": 100}) as client:
        assert "256 features and only 60 records" in client.population.cautions()[-1]
