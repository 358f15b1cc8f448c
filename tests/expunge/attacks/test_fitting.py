"""Records are read out of the higher moments that crosses store, unless the sums have their offsets."""

import itertools

import numpy as np
import pytest

import real_data
from expunge.attacks.fitting import fit_records, matched, places
from expunge.data.tables import read_table
from expunge.errors import InputError
from expunge.features.drafting import draft_schema
from expunge.features.expansion import Expansion
from expunge.features.layout import Block, Layout, Shape
from expunge.models.kind import Rows
from expunge.models.offsets import all_offsets
from expunge.models.summation import triangles
from expunge.models.summation.exact import Exact
from expunge.models.training import fit
from expunge.noise import Seeded, drawing_from


def stored(kind, layout, encoded):
    given = all_offsets(kind, layout, np.zeros(layout.design_width, bool), ("a",), Seeded(0))
    return fit(kind, Rows(layout.design(encoded), np.full(len(encoded), "a")), given)


def fitted(kind, layout, members, strangers, rounds):
    """The shares of the members and of the strangers that some fitted record matches."""
    guesses = fit_records(kind, stored(kind, layout, members), layout, rounds)
    return [matched(guesses, places(layout, each)).mean() for each in (members, strangers)]


def test_fitted_records_are_the_true_ones_only_without_offsets():
    layout = Layout((*[Block(Shape.CHOICE, 6)] * 6, Block(Shape.SCALE, 5)), Expansion(60))
    people = np.split(layout.synthesise(400, np.random.default_rng(0)), 2)
    members, strangers = fitted(Exact(noise=0), layout, *people, 300)
    assert members > 0.5 and strangers < 0.02
    assert fitted(Exact(), layout, *people, 300)[0] < 0.05
    with pytest.raises(InputError, match="with crosses"):
        fitted(Exact(), Layout(layout.blocks), *people, 1)


def test_real_records_are_fitted_only_without_offsets():
    table = read_table(real_data.require("data/adult.csv"), label="outcome").taken(range(3_200))
    with drawing_from(Seeded(0)):
        schema = table.taken(range(1_600)).draft().schema
    layout, people = Layout(schema.layout.blocks, Expansion(200)), np.split(table.encode(schema), 2)
    assert fitted(Exact(noise=0), layout, *people, 400)[0] > 0.3
    members, strangers = fitted(Exact(), layout, *people, 300)
    assert members < strangers + 0.03


def test_one_linear_solve_counts_every_record_of_a_few_categories_only_without_offsets():
    layout = Layout((Block(Shape.CHOICE, 4),) * 5, Expansion(100))
    cells = np.array([np.eye(4)[list(cell)].ravel() for cell in itertools.product(range(4), repeat=5)])
    cells, counts = (cells * 1024).astype(np.int16), np.random.default_rng(0).poisson(0.3, len(cells))
    features = layout.design(cells)

    def found(kind):
        """The share of those alone in their cell who are read. The attacker knows the mean count."""
        state = stored(kind, layout, cells.repeat(counts, axis=0))
        gap = triangles.unpack(state.arrays["gram"]) / 1024**2 - 0.3 * features.T @ features
        size = float(state.arrays.get("cross_noise", 0))
        gap -= kind.raised_by(size, len(gap)) * np.eye(len(gap))
        kernel = np.square(features @ features.T) + (2 * size**2 / 0.3 + 1e-10) * np.eye(len(cells))
        return (np.linalg.solve(kernel, ((features @ gap) * features).sum(axis=1))[counts == 1] > 0.4).mean()

    assert found(Exact(noise=0)) > 0.9 and found(Exact()) < 0.15


@pytest.mark.parametrize("table", ["rare flags", "categories and a number", "correlated numbers"])
def test_no_combination_of_drafted_features_isolates_anyone_even_when_a_third_have_left(table):
    rng, count = np.random.default_rng(0), 2_400
    x, letters = rng.normal(size=count), np.array([*"abcd"])
    columns = {
        "rare flags": letters[1 * (rng.random((8, count)) < 0.04)],
        "categories and a number": [*rng.choice(letters, (2, count), p=[0.7, 0.25, 0.03, 0.02]), x.round(3)],
        "correlated numbers": np.round([x, np.r_[-x[:3] - 1, (x + rng.normal(0, 0.2, count))[3:]]], 3),
    }[table]
    records = [{f"c{n}": str(cell) for n, cell in enumerate(row)} for row in zip(*columns, strict=True)]
    with drawing_from(Seeded(0)):
        schema = draft_schema(records, [*map(str, range(count))], [*records[0]]).schema
    left = schema.encode(records)[: 2 * count // 3]

    def highest_leverage(layout):
        """It is 1 for a record that a combination of the features picks out."""
        vectors, values, _ = np.linalg.svd(layout.design(left), full_matrices=False)
        return np.square(vectors[:, values > 1e-6]).sum(axis=1).max()

    assert (
        highest_leverage(schema.layout)
        < 0.6
        < 0.9
        < highest_leverage(Layout(schema.layout.blocks, Expansion(300)))
    )
