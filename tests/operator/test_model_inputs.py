"""What is filled in, and what is refused, before any party starts."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from expunge.errors import InputError
from expunge.noise import Seeded, drawing_from
from expunge_operator.inputs.models import populate, provide
from expunge_operator.plan import ModelPlan
from simulations import bundled, scenario, started


def provided(kind, data, table=None, model=None, **settings):
    plan = scenario(data=data, models=[{"name": "m", "kind": kind} | (model or {})], **settings)
    with drawing_from(Seeded(0)):
        population = populate(plan, table or (bundled(plan.data.bundled) if plan.data.bundled else None))
    return population, provide(plan.models[0], plan, population.schema, lambda: population)


@pytest.mark.parametrize(
    ("kind", "data", "model", "cause"),
    [
        ("ridge", {}, {}, "row 1: a ridge model's labels must be numbers$"),
        ("pate", {"holdout": 0.2}, {}, "needs public records"),
        ("private-logistic", {}, {}, "drafted from the subjects' own records"),
        ("private-backbone", {"holdout": 0.2}, {"audit": "q2"}, "cannot be audited by q2"),
        ("local-tree", {"holdout": 0.2}, {"settings": {"epsilon": 11}}, "overspend"),
        ("exact", {"poison": {"subjects": 500, "label": "benign"}}, {}, "the poison needs 500"),
        ("exact", {"holdout": 0.5, "public_share": 0.5}, {}, "nobody to train on"),
    ],
)
def test_refusals(kind, data, model, cause):
    with pytest.raises(InputError, match=cause):
        provided(kind, data, model=model)


@pytest.mark.parametrize(
    ("kind", "arrays", "cause"),
    [
        ("k-means", {"centres": np.zeros((2, 2))}, "the centres must be 8 rows"),
        ("k-means", {"centres": np.full(2, np.nan)}, "NaN"),
        ("private-k-means", {"centres": np.zeros(2)}, "learns centres with noise"),
        ("network", {"theta": np.zeros(2)}, "all their training subjects enrolled"),
    ],
)
def test_bad_given_input(tmp_path, kind, arrays, cause):
    save_file(arrays, tmp_path / "given")
    with pytest.raises(InputError, match=cause):
        provided(kind, {"holdout": 0.2}, model={"given": tmp_path / "given"})


def test_a_private_models_schema_does_not_depend_on_its_members():
    table, data = bundled("breast-cancer"), {"holdout": 0.3}
    population, _ = provided("private-logistic", data)
    inside, negated = set(population.members), lambda record: {k: f"-{v}" for k, v in record.items()}
    records = [negated(r) if s in inside else r for s, r in zip(table.subjects, table.records, strict=True)]
    changed = replace(table, records=records)
    assert provided("private-logistic", data, changed)[0].schema == population.schema
    assert provided("exact", data, changed)[0].schema != provided("exact", data)[0].schema


def test_a_private_model_cannot_be_added_to_a_run_that_drafted_from_everyone():
    population, _ = provided("exact", {"holdout": 0.2})
    with pytest.raises(InputError, match="drafted from the subjects"):
        provide(ModelPlan(name="n", kind="private-sgd"), scenario(), population.schema, lambda: population)


def test_nobody_is_held_out_where_the_label_is_the_person():
    table = replace(bundled("iris"), subjects=bundled("iris").labels)
    population, _ = provided("exact", {"holdout": 0.5}, table, schema=bundled("iris").draft().schema)
    assert (len(population.members), population.held_out) == (3, [])


def test_settings_follow_from_the_schema(tmp_path):
    assert provided("private-backbone", {"bundled": "digit-images"})[1][0] == {"height": 8, "l2": 30}
    (tmp_path / "t.csv").write_text("text,label\none,a\ntwo,b\n")
    schema = {"columns": [{"type": "text", "name": "text", "cap": 4}]}
    assert provided("naive-bayes", {"path": tmp_path / "t.csv"}, schema=schema)[1][0] == {"scale": 4}


def test_public_records_come_from_a_share_that_never_enrols_or_from_a_file(tmp_path):
    population, (_, given) = provided("pate", {"public_share": 0.25})
    assert len(given["public"]) == 30 and len(population.members) == 90
    assert not set(population.public.subjects) & set(population.members)

    table, path = population.public, tmp_path / "public.csv"
    path.write_text("\n".join(map(",".join, [table.columns, *(r.values() for r in table.records)])))
    assert np.array_equal(provided("pate", {"public": path})[1][1]["public"], given["public"])


def test_nothing_is_both_public_and_erasable(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,label\n1,a\n2,b\n")
    with pytest.raises(InputError, match="both the private data and the public"):
        provided("pate", {"path": path, "public": path})
    with (
        started(tmp_path / "run", data={"public_share": 0.5}) as stage,
        pytest.raises(InputError, match="in the public share"),
    ):
        stage.client.consent(stage.client.population.published[:1])


def test_a_draft_says_that_it_comes_from_subjects_unless_it_reads_only_an_images_size():
    assert bundled("iris").draft().schema.drafted_from_subjects
    assert not bundled("digit-images").draft().schema.drafted_from_subjects
