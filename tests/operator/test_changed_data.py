"""A data file that has changed since the folder was made gives nobody a second id or another part."""

import pytest

from client_faults import PEOPLE, command, enrolled, people, row, write_table
from expunge_sim.client import Client
from simulations import scenario, started, trained

ROWS = [[20 + number % 13, "yes" if number % 3 else "no"] for number in range(40)]
NEW = ["new@example.org", 33, "no"]


def numbered(home, rows=ROWS, **data):
    path = write_table(home / "rows.csv", rows, "age,outcome")
    return scenario(data={"path": path, "label": "outcome"} | data)


def forget_the_draw(run):
    """As in a folder that the first release wrote."""
    for path in run.rglob("draw.json"):
        path.unlink()


@pytest.mark.parametrize("noted", [True, False])
@pytest.mark.parametrize("rows", [ROWS[1:], [*ROWS[1:], [99, "no"]], ROWS[::-1]])
def test_set_up_does_not_resume_from_rows_that_have_moved(tmp_path, rows, noted):
    run = tmp_path / "run"
    with started(run, numbered(tmp_path)) as stage:
        stage.client.enrol([str(number) for number in range(1, 40, 2)])
        if not noted:
            forget_the_draw(run)
        numbered(tmp_path, rows)
        assert "rows.csv has changed" in command("set-up", run, code=2).err
        assert enrolled(stage.client) == 20
        numbered(tmp_path)
        assert command("set-up", run, "--json").json["models"][0]["subjects"] == len(ROWS)


def test_an_erased_persons_row_may_be_overwritten_but_not_deleted(tmp_path):
    run = tmp_path / "run"
    with trained(run, numbered(tmp_path, late=["30"])) as client:
        client.erase("17")
        numbered(tmp_path, ROWS[:16] + ROWS[17:])
        assert "39 rows, not 40" in command("consent", run, 30, code=2).err
        numbered(tmp_path, [*ROWS[:16], [0, "no"], *ROWS[17:]])
        command("consent", run, 30)
        assert client.folder.kit("30").records == [{"age": "23"}]


@pytest.mark.parametrize("limit", [None, 40])
def test_with_ids_everyone_keeps_their_part(tmp_path, limit):
    run = tmp_path / "run"
    with started(run, people(tmp_path, {"holdout": 0.2, "public_share": 0.2, "limit": limit})) as stage:
        first = stage.client.population
        write_table(tmp_path / "people.csv", [NEW, *map(row, range(len(PEOPLE)))])
        with Client(run) as client:
            again = client.population
        assert (again.held_out, again.published) == (first.held_out, first.published)
        assert set(again.members) == set(first.members) | (set() if limit else {NEW[0]})


def test_a_public_share_that_was_never_noted_is_not_drawn_again_from_another_table(tmp_path):
    run = tmp_path / "run"
    with trained(run, people(tmp_path, {"public_share": 0.2})) as client:
        forget_the_draw(run)
        write_table(tmp_path / "people.csv", [NEW, *map(row, range(len(PEOPLE)))])
        assert "has changed" in command("consent", run, client.population.published[0], code=2).err


@pytest.mark.parametrize("noted", [True, False])
def test_no_other_file_enrols_someone_in_the_public_share(tmp_path, noted):
    run = tmp_path / "run"
    with trained(run, people(tmp_path, {"public_share": 0.2})) as client:
        if not noted:
            forget_the_draw(run)
        public = client.population.published[0]
        for subject in (public, public.upper()):
            more = write_table(tmp_path / "more.csv", [[subject, 30, "no"], NEW])
            assert "public share" in command("consent", run, subject, "--data", more, code=2).err
        command("consent", run, NEW[0], "--data", more)
