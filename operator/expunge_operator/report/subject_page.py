"""The page for one subject. It has no script, and names neither their id nor their pseudonym.

Its addresses are relative, so it is served at one that ends in a slash. Below that it links to
`certificates/REQUEST.json`, `auditor.pub` and `log.txt`, and posts `purpose` fields to `withdraw`.
"""

from collections.abc import Collection

from expunge_operator.report import words
from expunge_operator.report.history import History
from expunge_operator.report.rendering import Page, render

_WORDS = words.told("you", "your")


def subject_page(history: History, *, confirming: Collection[str] = ()) -> Page:
    """Their purposes, models, requests and certificates.

    With `confirming`, it asks instead whether to withdraw from those of these purposes that are in use.
    """
    chosen = [each for each in history.purposes if each.name in set(confirming) & set(history.withdrawable)]
    return _page("confirm.html" if chosen else "subject.html", history=history, chosen=chosen)


def subject_message(title: str, text: str) -> Page:
    """A page in the same style that says only this, such as that a link has expired."""
    return _page("message.html", title=title, text=text)


def _page(template: str, **values: object) -> Page:
    return render(template, "subject.css", (), "form-action 'self'", words=_WORDS, **values)
