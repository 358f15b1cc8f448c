"""The register and the subject's page in each browser: on a desktop, on a phone and on paper."""

import csv
import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from browsers import DESKTOP, ENGINES, PHONE, choose, look, printed, texts, visiting
from eventful import FATES, MARKUP, eventful
from expunge_operator.report.page import folder_report
from expunge_operator.report.reading import read_folder_overview, read_history
from expunge_operator.report.register import register_csv
from expunge_operator.report.subject_page import subject_message, subject_page
from simulations import expunge

# From here on, what the page offers for download is kept in `saved`, by its name.
KEEP_DOWNLOADS = """(() => {
  const blobs = new Map(), make = URL.createObjectURL;
  window.saved = {};
  URL.createObjectURL = (blob) => { const url = make(blob); blobs.set(url, blob); return url; };
  HTMLAnchorElement.prototype.click = function () { saved[this.download] = blobs.get(this.href); };
})()"""


@pytest.fixture(scope="module", params=ENGINES)
def browser(request):
    with ENGINES[request.param]() as launched:
        yield launched


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with the report that a deployment would have at /, and each subject's page at /SUBJECT/."""
    with eventful(tmp_path_factory.mktemp("eventful")) as session:
        client, posted = session.client, []
        overview = read_folder_overview(client)
        session.results.write()
        report = folder_report(client.folder, overview)
        histories = {subject: read_history(client, [client.pseudonym(subject)]) for subject in FATES}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            history, chosen = histories.get(url.path.strip("/")), parse_qs(url.query).get("purpose", [])
            self.send(subject_page(history, confirming=chosen) if history else report)

        def do_POST(self):
            posted.append(
                (self.path, parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            )
            self.send(subject_message("Sent", "It is on its way."))

        def send(self, page):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Security-Policy", page.policy)
            self.end_headers()
            self.wfile.write(page.html.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/", overview=overview, posted=posted)
        server.shutdown()


def names(page):
    return [name.removeprefix("Subject ") for name in texts(page, ".register a strong")]


def saved(page, button, name):
    page.click(button)
    return bytes(page.evaluate(f"saved['{name}'].arrayBuffer().then((data) => [...new Uint8Array(data)])"))


def test_the_register_sorts_filters_exports_and_prints(browser, site):
    with visiting(browser, site.url, viewport=DESKTOP) as page:
        page.evaluate(KEEP_DOWNLOADS)
        assert "1 request was refused. 1 request is overdue." in texts(page, "h1")[0]
        assert texts(page, ".blame")[0].startswith("agency failed the audit of churn. vendor is answerable")
        assert page.evaluate("document.querySelector('.blame').getBoundingClientRect().bottom < innerHeight")
        assert texts(page, "nav a") == ["Answer", "Register", "Grants", "Custody", "Models", "Certificates"]
        assert names(page)[:4] == ["cheated", "stuck", "held", "twice"]
        assert (
            page.evaluate("document.getElementById('planted')") is None
            and MARKUP in texts(page, "#register")[0]
        )
        exported, whole = saved(page, "#export", "register.csv").decode(), register_csv(site.overview)
        assert sorted(exported.splitlines()) == sorted(whole.splitlines())
        look(page, "report-desktop")
        assert "13 entries, with no filter." in printed(page, "report")

        page.click("#sort-due")
        page.click("#sort-due")
        assert names(page)[0] == "stuck"
        page.click("#sort-expiry")
        assert names(page)[:2] == ["expired", "back"]
        for having, wanted in {
            "overdue": "cheated",
            "extended": "stuck",
            "hold": "held",
            "returned": "back",
        }.items():
            choose(page, "having", having)
            assert names(page) == [wanted]
        page.click("#unfilter")
        choose(page, "date", "completed")
        choose(page, "from", later := site.overview.requests()[-1][1].received)
        choose(page, "ground", "consent withdrawn")
        assert names(page) == ["p0", "p1"]
        rows = csv.DictReader(
            io.StringIO(saved(page, "#export", "register-filtered.csv").decode("utf-8-sig"))
        )
        assert [row["subject"] for row in rows] == ["p0", "p1"]

        page.evaluate("void (window.print = () => {})")
        page.click("#print-register")
        paper = printed(page, "register-filtered")
        assert (
            f"Filtered: 2 of 13 entries, on the ground “consent withdrawn”; completed on or after {later}."
            in paper
        )
        assert "Subject p1" in paper and "A year at the bank" in paper and "cheated" not in paper
        page.wait_for_selector("#answer")
        page.click("#unfilter")
        page.click("#print-register")
        assert printed(page, "register").count("Subject ") == 13


def test_one_person_has_a_link_prints_alone_and_comes_with_what_verify_needs(browser, site, tmp_path):
    gone = next(person for person in site.overview.people if person.subject == "gone")
    request = gone.requests[0].id
    with visiting(browser, site.url, viewport=DESKTOP) as page:
        page.evaluate(KEEP_DOWNLOADS)
        page.click(f"#person-{request}")
        page.wait_for_selector("#person")
        assert page.evaluate("location.hash") == f"#person={gone.pseudonyms[0]}"
        look(page, "person-desktop")
        for button, name in ((request, f"{request}.json"), ("key", "auditor.pub"), ("log", "log.txt")):
            (tmp_path / name).write_bytes(saved(page, f"#save-{button}", name))
        expunge(*texts(page, "code")[0].split()[1:], cwd=tmp_path)
        paper = printed(page, "person")
        assert "one person only" in paper and "chart was destroyed" in paper and paper.count("Subject ") == 1
        assert "That no party kept a copy" in paper
        page.click("#everyone")
        page.wait_for_selector(".register")


def test_the_register_on_a_phone(browser, site):
    with visiting(browser, site.url + "#person=held", viewport=PHONE) as page:
        assert texts(page, "h1") == ["Subject held"] and MARKUP in texts(page, "#person")[0]
        look(page, "person-phone")
        page.click("#everyone")
        page.wait_for_selector(".register")
        choose(page, "sort", "due")
        page.click("#order")
        assert names(page)[0] == "stuck"
        look(page, "report-phone")


def test_the_subjects_page_tells_each_fate(browser, site):
    told = {
        "stays": ("Your data is in use.", "cloud holds the model copy, for credit. You are in it"),
        "gone": ("You have been erased.", "No model holds you now."),
        "back": ("You were erased, and have given your data again.", "It expires on"),
        "partly": ("You have been erased for some purposes.", "stays for fraud, which rests on a contract"),
        "held": ("Your erasure is refused for now.", MARKUP),
        "stuck": ("Your erasure is under way.", "after an extension of two months for volume"),
        "cheated": ("Your erasure is not complete.", "vendor is answerable"),
    }
    with visiting(browser, site.url, viewport=DESKTOP) as page:
        for subject, (headline, detail) in told.items():
            page.goto(f"{site.url}{subject}/")
            assert texts(page, "h1") == [headline] and detail in texts(page, "main")[0]
            assert bool(texts(page, ".certificate")) == (subject in ("gone", "back", "partly"))
            for name, size in (("phone", PHONE), ("desktop", DESKTOP)):
                page.set_viewport_size(size)
                look(page, f"subject-{subject}-{name}")
        page.goto(f"{site.url}partly/")
        paper = printed(page, "subject")
        assert "An independent auditor signed it" in paper and "That no party kept a copy" in paper
        assert "Withdraw from" not in paper


def test_a_subject_withdraws_in_two_steps_on_a_phone(browser, site):
    site.posted.clear()
    with visiting(browser, f"{site.url}stays/", viewport=PHONE) as page:
        page.click("button[value=offers]")
        page.wait_for_selector("form[method=post]")
        assert texts(page, "li") == ["churn, held by agency"]
        page.click(".actions a")
        page.wait_for_selector("form.actions")
        page.click("form.actions button")
        page.wait_for_selector("form[method=post]")
        assert "rests on a contract, so the erasure may be refused" in texts(page, "main")[0]
        look(page, "confirm-phone")
        assert site.posted == []
        page.click("button")
        page.wait_for_selector("main > h1:first-child")
    assert site.posted == [("/stays/withdraw", {"purpose": ["credit", "fraud", "offers"]})]
