"""Whatever has happened, each person's pages agree with `expunge access` and with the certificates."""

import csv
import io
import json
import random
import re
from contextlib import suppress

import pytest

from client_faults import command
from expunge.errors import ExpungeError
from expunge.evidence import certificates
from expunge.evidence.commitments import subject_tag
from expunge.vocabulary import Exemption, Ground, Right
from expunge_operator import actions
from expunge_operator.report.reading import read_folder_overview, read_history
from expunge_operator.report.register import register_csv
from expunge_operator.report.subject_page import subject_page
from simulations import started

PEOPLE, PURPOSES, STEPS, CHECK_EVERY = ["1", "2", "3", "60", "61"], ("x", "y"), 36, 6
PURPOSE_OF = {"mx": "x", "my": "y", "copy": "x"}
SETTINGS = {
    "data": {"bundled": "iris", "limit": 30, "late": PEOPLE},
    "purposes": [{"name": "x"}, {"name": "y", "bases": ["consent", "legitimate-interests"]}],
    "processors": ["a", {"name": "b", "cheat": "does-nothing", "cheat_after": 3}],
    "models": [
        {"name": "mx", "purpose": "x", "holder": "a"},
        {"name": "my", "purpose": "y", "holder": "b"},
        {"name": "copy", "source": "mx", "relation": "replica", "holder": "a"},
    ],
    "keep_records": True,
}


def step(client, rng):
    """Do one thing at random. The controller may refuse it."""
    subject, some = rng.choice(PEOPLE), rng.choice([["x"], ["y"], ["x", "y"]])

    def enrol():
        client.consent([subject], some, rng.choice([None, None, 20]))
        for model in ("mx", "my"):
            client.change_model(model, "join")

    def lift():
        for hold in client.register().holds:
            client.lift(hold.hold_id)

    def repair():
        if client.model("my").failure:
            client.change_model("my", "retire")

    choices = [
        (4, enrol),
        (4, lambda: client.erase(subject, rng.choice([Ground.CONSENT_WITHDRAWN, Ground.OBJECTION]), some)),
        (3, lambda: client.erase(subject, Ground.UNLAWFUL)),
        (1, lambda: client.hold(subject, Exemption.ARCHIVING, "a study", purposes=some, days=25)),
        (1, lambda: client.exercise(subject, rng.choice([Right.RESTRICT, Right.UNRESTRICT]))),
        (1, lambda: client.extend(subject)),
        (1, lambda: client.advance(15)),
        (1, lift),
        (1, repair),
    ]
    with suppress(ExpungeError):
        rng.choices([act for _, act in choices], [weight for weight, _ in choices])[0]()
    client.settle()


def marked(html, attribute, section):
    """By the value of an attribute, the HTML from each element of a section that has it to the next."""
    inside = html.partition(f'<section id="{section}">')[2].partition("</section>")[0]
    _, *parts = re.split(f'{attribute}="([^"]+)"', inside)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def check(session, subject, listed, rows):
    """Returns the person's status."""
    client, folder = session.client, session.client.folder.path
    access = command("access", folder, subject, "--json").json
    history = read_history(client, [pseudonym := client.pseudonym(subject)])
    html, certified, open_purposes = subject_page(history).html, set(), set()

    cards = marked(html, "data-request", "requests")
    assert list(cards)[::-1] == access["request_ids"]
    for request_id, card in cards.items():
        request, path = client.request(request_id), folder / "certificates" / f"{request_id}.json"
        assert (f"certificates/{request_id}.json" in card) == path.exists() == (request.state == "erased")
        assert rows[request_id]["certificate"] == "valid" * path.exists()
        assert (rows[request_id]["overdue"] == "yes") == ("Overdue" in card) == request.overdue
        if not path.exists():
            open_purposes.update(request.purposes)
            continue
        verified = certificates.verify(path.read_text(), client.folder.directory.auditor.signing_keys)
        assert verified.subject_tag == subject_tag(request_id, pseudonym)
        assert history.certificate(request_id) == path.read_text()
        found = [f"{each.model} at {each.processor}: {each.verdict}" for each in verified.erasure.findings]
        assert rows[request_id]["models"] == " | ".join(found)
        assert re.findall('data-model="([^"]+)"', card) == [each.model for each in verified.erasure.findings]
        assert rows[request_id]["completed"] == str(verified.erasure.certified.ToDatetime().date())
        certified |= set(verified.erasure.purposes or PURPOSES) - {
            r.purpose for r in verified.erasure.retained
        }

    present = {model["model"] for model in access["models"] if model["present"]}
    models = marked(html, "data-model", "models")
    assert models.keys() == {model["model"] for model in access["models"]}
    assert {name for name, item in models.items() if "You are in it" in item} == present

    purposes, now = marked(html, "data-purpose", "purposes"), history.today
    live = {b["purpose"] for b in access["bases"] if "ended" not in b and b.get("expires", "9")[:10] > now}
    assert purposes.keys() == {basis["purpose"] for basis in access["bases"]}
    assert {name for name, card in purposes.items() if "Withdraw from" in card and "In use" in card} == live
    erased = {name for name, card in purposes.items() if "</span>Erased<" in card}
    assert erased <= certified - live - open_purposes - {PURPOSE_OF[name] for name in present}

    kept = present or access["raw_records_held"] or access["escrow_held"]
    forgotten = not (kept or live or open_purposes) and certified >= purposes.keys()
    assert ("You have been erased.<" in html) == forgotten == (erased == purposes.keys())
    assert ("Your data is restricted" in html) == access["restricted"]
    if cards:
        assert listed[subject]["status"] == history.status
        assert {model["model"] for model in listed[subject]["models"] if model["present"]} == present
    return history.status


@pytest.mark.parametrize("seed", [2, 3])
def test_the_pages_agree_with_access_and_the_certificates(tmp_path, seed):
    rng, seen = random.Random(seed), set()
    with started(tmp_path / "run", **SETTINGS) as session:
        client = session.client
        client.consent(PEOPLE)
        actions.set_up(session)
        for _ in range(STEPS // CHECK_EVERY):
            for _ in range(CHECK_EVERY):
                step(client, rng)
            session.results.write()
            page = (client.folder.path / "report.html").read_text()
            facts = json.loads(re.search('id="facts"[^>]*>(.*?)</script>', page)[1])
            listed = {person["subject"]: person for person in facts["people"]}
            table = csv.DictReader(io.StringIO(register_csv(read_folder_overview(client))))
            rows = {row["request"]: row for row in table}
            seen |= {check(session, subject, listed, rows) for subject in PEOPLE}
    assert len(seen) >= 4, seen
