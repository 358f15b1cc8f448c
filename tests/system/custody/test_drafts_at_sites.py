"""A site answers the operator with one draft, however it is asked."""

import pytest

from custodians import COLUMNS, SITES, custodians, people
from expunge.errors import ExpungeError
from expunge.site_drafts.format import Holds
from expunge.site_drafts.merging import merge_drafts, merge_labels


@pytest.fixture
def sites(tmp_path):
    with custodians(tmp_path, both=False, rows={site: people(site, 100) for site in SITES}) as sites:
        yield sites


def test_sites_draft_with_no_other_party_and_never_twice(sites):
    ids, north = [row[0] for row in sites.rows["north"]], sites.calls("north")
    sites.client.fleet.stop("controller", "auditor")
    with pytest.raises(ExpungeError, match="none of the subjects"):
        north.draft(subjects=["nobody"])
    labelled = north.draft(labels_only=True)
    assert not labelled.columns
    first = north.draft(["Mean_Area", "no such column"], ids[:80])
    assert [c.name for c in first.columns if c.holds is Holds.SKIPPED] == ["mean area"]
    assert "mean area" not in (sites.home("north") / "draft.json").read_text()
    assert {c.count for c in first.columns if c.scale} <= {70, 80, 90}

    whole = north.draft()
    assert [c for c in whole.columns if c.name != "mean area"] == [c for c in first.columns if c.scale]
    assert not labelled.trials and whole.trials[:1] == first.trials
    assert ["mean area" in trial.columns for trial in whole.trials] == [False, True]
    with sites.down("north"):
        sites.rows["north"].pop()
        sites.write("north")
    for subjects, apart in ((None, False), (ids[1:], False), (ids[:10], True), ([], True)):
        assert north.draft(subjects=subjects, apart=apart) == whole
    assert whole.labels == labelled.labels

    merged = merge_drafts([whole, sites.calls("south").draft()])
    assert [column.name for column in merged.schema.columns] == list(COLUMNS)
    assert merged.labels == merge_labels([sites.calls(site).draft(labels_only=True) for site in SITES])
    assert [label.lower() for label in merged.labels] == ["benign", "malignant"]

    (sites.home("north") / "draft.json").write_text("{")
    with pytest.raises(ExpungeError, match=r"draft\.json in north's folder is not a site's draft"):
        north.draft()


def test_a_word_among_numbers_is_refused_whoever_is_counted_and_is_not_quoted(sites):
    sites.rows["north"][4][1] = "ask Ada"
    sites.write("north")
    for subjects in (None, [row[0] for row in sites.rows["north"][50:]]):
        with pytest.raises(
            ExpungeError, match=r"north's file people\.csv, row 6, column 'mean radius'"
        ) as error:
            sites.calls("north").draft(subjects=subjects, apart=True)
        assert "Ada" not in str(error.value)
    assert sites.calls("north").draft(["mean radius"]).columns[1].scale
    with pytest.raises(ExpungeError, match=r"lead has no \[data\]"):
        sites.calls("lead").draft()


def test_a_type_is_given_before_a_column_is_drafted_or_after_it_was_left_out(sites):
    for place, row in enumerate(sites.rows["north"]):
        row[1] = f"p{place}@example.org"
    sites.write("north")
    north, (first, second) = sites.calls("north"), COLUMNS[:2]
    drafted = north.draft(types={second.upper(): "category"})
    assert [column.holds for column in drafted.columns[:2]] == [Holds.PERSONAL, Holds.CATEGORIES]
    assert north.draft(types={first: "text"}).columns[0].holds is Holds.TEXT
    with pytest.raises(ExpungeError, match=r"as categories, and drafts a column once.*delete draft\.json"):
        north.draft(types={second: "number"})
