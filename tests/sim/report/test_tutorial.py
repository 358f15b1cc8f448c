"""The commands of the guides that end in a certificate work as printed, and say what the guides say."""

from guides import follow
from simulations import result_in


def test_it_leads_from_a_table_to_a_verified_certificate(tmp_path):
    follow("tutorial.md", tmp_path)
    assert "2 people were forgotten." in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_the_guide_for_sites_leads_from_three_files_to_one(tmp_path):
    follow("sites.md", tmp_path)
    result = result_in(tmp_path / "run")
    assert [each["site"] for each in result["custody"]["custodians"]] == ["north", "south", "west"]
    assert [(model["masked"], model["exposure"]) for model in result["models"]] == [(True, None)]
    assert [found["verdict"] for found in result["requests"][0]["verdicts"]] == ["verified"]
