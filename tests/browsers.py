"""Driving pages in headless Chromium and Firefox."""

import json
import os
import shutil
import subprocess
import unicodedata
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import firefox

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 640}


def installed(*names):
    """The path of the first of these programs. Where all are missing the test skips, or fails in CI."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path


@contextmanager
def chromium():
    path = installed("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


ENGINES = {"chromium": chromium, "firefox": lambda: firefox.launched(installed("firefox-esr", "firefox"))}


@contextmanager
def visiting(browser, url, expected=(), **options):
    """A page that must log only the `expected`, raise nothing, and ask for nothing beyond its own address."""
    complaints = []
    if isinstance(browser, firefox.Firefox):
        page = firefox.Tab(browser, complaints.append, options.get("viewport", DESKTOP))
    else:
        page, own = browser.new_page(**options), (url.partition("#")[0], "data:", "blob:")
        page.set_default_timeout(60_000)
        page.on(
            "console", lambda message: message.text.startswith(expected) or complaints.append(message.text)
        )
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(own) or complaints.append(sent.url))
    try:
        page.goto(url)
        yield page
    finally:
        page.close()
    assert complaints == []


def report_of(folder):
    return (folder / "report.html").as_uri()


def fits_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def texts(page, selector):
    """What each element that matches shows, with its white space made even."""
    found = page.evaluate(
        f"[...document.querySelectorAll({json.dumps(selector)})].map((node) => node.innerText)"
    )
    return [" ".join(text.split()) for text in found]


def choose(page, control, value):
    """Give the field or list with this id a value."""
    events = "for (const name of ['input', 'change']) node.dispatchEvent(new Event(name));"
    page.evaluate(
        f"(node => {{ node.value = {json.dumps(value)}; {events} }})(document.getElementById('{control}'))"
    )


def look(page, name, *, full_page=True):
    """Check that the page fits its window. Keep a picture of it if EXPUNGE_TEST_PICTURES names a folder."""
    assert fits_its_window(page)
    if os.environ.get("EXPUNGE_TEST_PICTURES"):
        _keep(page, f"{name}.png", page.screenshot(full_page=full_page))


def printed(page, name):
    """The text that is on paper when the page is printed."""
    _keep(page, f"{name}.pdf", pdf := page.pdf())
    read = subprocess.run(
        [installed("pdftotext"), "-raw", "-", "-"], input=pdf, capture_output=True, check=True
    )
    return " ".join(unicodedata.normalize("NFKC", read.stdout.decode()).split())


def _keep(page, name, data):
    if folder := os.environ.get("EXPUNGE_TEST_PICTURES"):
        Path(folder, f"{'firefox' if isinstance(page, firefox.Tab) else 'chromium'}-{name}").write_bytes(data)
