"""A folder's schema is drafted once, from those who are trained on, with noise that no seed gives."""

import pytest

from expunge.errors import InputError
from expunge_operator.folder.layout import OperatorFolder
from expunge_operator.inputs.models import populate
from expunge_operator.inputs.rereading import read_again
from simulations import bundled, scenario, started

RADIUS = {"type": "number", "name": "mean radius", "low": 0, "high": 40}


def test_the_seed_fixes_who_is_trained_on_and_not_the_schema():
    first, second = (populate(scenario(), bundled("breast-cancer")) for _ in range(2))
    assert first.members == second.members and first.schema != second.schema


def test_a_folder_never_drafts_again(tmp_path):
    with started(tmp_path) as stage:
        schema = stage.client.population.schema
    assert read_again(OperatorFolder(tmp_path)).schema == schema
    text = (path := tmp_path / "scenario.toml").read_text()
    path.write_text(text[: text.index("[schema]")])
    with pytest.raises(InputError, match="has lost its schema"):
        read_again(OperatorFolder(tmp_path))


def test_features_that_few_members_use_are_named():
    def said(data=None, **settings):
        return populate(scenario(data=data, **settings), bundled("breast-cancer")).rare_features()

    assert said({"limit": 60, "holdout": 0.5}) == said(schema={"columns": [RADIUS]}) == []
    (sentence,) = said(schema={"columns": [RADIUS | {"bins": 20}]})
    assert "Fewer than 10 subjects use some features of mean radius." in sentence
