"""Made-up tables for sites, and the schemas that their drafts merge into."""

import numpy as np

from expunge.data.tables import Table
from expunge.features.layout import design
from expunge.site_drafts.drafting import draft_site
from expunge.site_drafts.format import SiteDraft
from expunge.site_drafts.merging import merge_drafts

SITES = ("north", "south", "west", "east")
ROWS = 240


def table(labels=("no", "yes"), rows=ROWS, seed=0, **columns):
    """Each column's cells, and the labels, repeat to fill the rows. `age` is added unless it is None."""
    columns = {"age": np.random.default_rng(seed).integers(20, 80, rows)} | columns
    columns = {name: cells for name, cells in columns.items() if cells is not None}
    records = [{name: str(cells[row % len(cells)]) for name, cells in columns.items()} for row in range(rows)]
    labels = [labels[row % len(labels)] for row in range(rows)]
    return Table(
        "people.csv", list(columns), records, labels, [*map(str, range(rows))], [*range(2, rows + 2)]
    )


def drafts(tables, **options):
    """Through their JSON, as they travel."""
    names = SITES if len(tables) <= len(SITES) else [f"site-{place}" for place in range(len(tables))]
    made = (draft_site(site, each, **options) for site, each in zip(names, tables, strict=False))
    return [SiteDraft.parse(draft.text().encode(), draft.site) for draft in made]


def merge(*tables, **options):
    return merge_drafts(drafts(tables), **options)


def column(merged, name="x"):
    return {each.name: each for each in merged.schema.columns}[name]


def assert_nobody_stands_out(schema, tables):
    """A leverage is 1 just when a combination of the features is zero for everyone else."""
    encoded = np.vstack([each.encode(schema) for each in tables])
    users = (encoded > 0).sum(axis=0)
    assert users[users > 0].min() >= 10
    assert highest_leverage(design(encoded)) < 0.9
    assert highest_leverage(schema.layout.design(encoded)) < 0.99


def highest_leverage(features):
    basis, sizes, _ = np.linalg.svd(features, full_matrices=False)
    return np.square(basis[:, sizes > 1e-6]).sum(axis=1).max()
