"""The report says who could read what, whoever the custodian is and however many sites there are."""

from browsers import report_of, visiting
from expunge.vocabulary import Exemption
from expunge_operator import actions
from expunge_operator.report.reading import read_folder_overview
from expunge_sim import harness
from expunge_sim.report.facts import gather
from hospitals import SITES, Hospitals
from report_pages import NO, readers
from simulations import started


def test_a_controller_that_is_the_custodian_reads_everything(browser, played):
    with visiting(browser, report_of(played("legal-hold"))) as page:
        records, one_site, *_ = next(iter(readers(page).values()))
        assert (records, one_site[:3]) == ("Everyone's", "Yes")
        assert "The controller is the custodian" in page.inner_text("#custody")
        assert "sites. Each site adds up its records" in page.inner_text("#custody")
        assert page.locator("#custody .span.file").count() == 0


def test_an_imported_estimator_is_not_said_to_be_added_up(browser, tmp_path):
    models = [{"name": "tree", "kind": "sklearn.tree:DecisionTreeClassifier"}]
    with started(tmp_path, processors="ab", data={"limit": 30}, models=models) as stage:
        harness.play(stage)
    with visiting(browser, report_of(tmp_path)) as page:
        said = page.inner_text("#custody .lede")
        assert "Only a trains tree" in said and "adds up" not in said


def test_too_few_sites_no_masks_escrow_and_a_hold_are_each_shown(browser, tmp_path):
    models = [
        {"name": "pair", "holder": "north", "sites": ["north", "west"]},
        {"name": "bare", "holder": "south", "masked": False, "sites": SITES},
        {"name": "hidden", "holder": "west", "sites": SITES},
    ]
    with started(
        folder := tmp_path / "run", Hospitals(tmp_path).scenario(models=models, escrow=True)
    ) as session:
        actions.set_up(session)
        session.client.hold("p-201", Exemption.LEGAL_CLAIMS, "a lawsuit")
        session.client.consent(["p-201"])
        session.client.delete_records()
        session.results.write()
        facts = gather(session.client.folder, read_folder_overview(session.client))
    with visiting(browser, report_of(folder)) as page:
        found = readers(page)
        assert [found[site][1] for site in SITES] == ["Yes, for pair", "Yes, for bare", NO]
        # The totals of three sites, less those of two.
        assert found["auditor"][1] == "Yes, for bare and hidden"
        assert "pair: it has too few sites for masks to hide anything" in page.inner_text("#custody")
        escrow = [found[name][4] for name in ("controller", "auditor", "north")]
        assert escrow == ["Keeps it, and cannot open it alone", "What it is handed for an erasure", NO]
        assert "Raw records are still held by west." in page.inner_text("#answer")
        assert f"keeps the records of {facts['escrow_held']} people in escrow" in page.inner_text("#answer")
        assert facts["escrow_held"] > 1 and page.locator("#custody .span.escrow.open").count() == 1
    held = [span for span in facts["custody"] if (span["what"], span["until"]) == ("records", None)]
    assert [(span["party"], span["count"]) for span in held] == [("west", 1)]
