import pytest

from expunge.errors import InputError
from expunge.runtime.storage.files import file_name
from expunge_sim.scenario import Scenario, built_in
from simulations import expunge, started

DATA = 'data = { bundled = "iris" }\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data = ", "not a TOML file"),
        ("", "give either path or bundled"),
        (DATA + "format = 2", "format"),
        (DATA + "escro = true", "escro: no such setting"),
        (DATA + 'models = [{ name = "m", holder = "nobody" }]', "no processor called 'nobody'"),
        (DATA + 'models = [{ name = "m", settings = { l2 = 0 } }]', "λ"),
        (DATA + 'processors = [{ name = "a" }, { name = "A" }]', "'a' is taken"),
        (DATA + 'processors = [{ name = "a", cheat = "lies" }]', "choose from does-nothing"),
        (DATA + 'events = [{ do = "erase" }]', r"events\[1\].*give subject"),
        (
            DATA + 'events = [{ do = "erase", subject = 1, verdicts = { x = "verified" } }]',
            "no model called 'x'",
        ),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml.*{cause}"):
        Scenario.read(tmp_path / "mine.toml")


def test_an_unknown_cheat_that_is_edited_into_a_folder_is_named_at_the_start(tmp_path):
    with started(tmp_path, processors=[{"name": "a", "cheat": "flips-sign"}]):
        path = tmp_path / "scenario.toml"
    path.write_text(path.read_text().replace("flips-sign", "lies"))
    said = " ".join(expunge("start", tmp_path, "a", code=2).stderr.split())
    assert "scenario.toml: a: a processor has no cheat 'lies'; choose from does-nothing" in said


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_scenario_survives_being_written_out(tmp_path, name):
    scenario = Scenario.read(built_in()[name])
    (tmp_path / "again.toml").write_text(scenario.toml(), encoding="utf-8-sig", newline="\r\n")
    assert Scenario.read(tmp_path / "again.toml") == scenario


def test_every_id_has_a_file_name_of_its_own_inside_the_folder():
    ids = ["a", "A", "..", ".", "../a", "a/b", "a%2Fb", "-rf", "é", "x" * 999, "x" * 998, "007", "7"]
    names = [file_name(text) for text in ids]
    assert len({name.lower() for name in names}) == len(ids)
    assert all("/" not in name and name[0] not in ".-" and len(name) < 200 for name in names)


def test_events_and_models_can_be_added_at_the_end_of_a_drafted_scenario(tmp_path):
    rows = (f"{number % 7},{'yes' if number % 2 else 'no'}" for number in range(60))
    (tmp_path / "people.csv").write_text("\n".join(["a,outcome", *rows]))
    expunge("init", tmp_path / "people.csv", "--label", "outcome", "--out", path := tmp_path / "s.toml")
    path.write_text(path.read_text() + '[[events]]\ndo = "recheck"\n[[models]]\nname = "second"\n')
    scenario = Scenario.read(path)
    assert [event.do for event in scenario.events] == ["erase", "recheck"] and len(scenario.models) == 2
