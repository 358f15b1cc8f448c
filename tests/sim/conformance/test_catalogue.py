"""The cases agree with the pages and the .proto files that they cite."""

import re
from collections import Counter

import pytest

from checkout import ROOT
from expunge.errors import InputError
from expunge.vocabulary import Role
from expunge_sim.conformance.cases import ALL
from expunge_sim.conformance.cases.transport import ALLOWED
from expunge_sim.conformance.runner import matching


def test_ids_are_distinct_and_every_case_has_a_title():
    assert len({case.id for case in ALL}) == len(ALL)
    assert all(re.fullmatch(r"[a-z]+\.[a-z]+\.[a-z0-9-]+", case.id) for case in ALL)
    assert all(case.title.endswith(".") and "\n" not in case.title for case in ALL)


def test_every_rule_is_an_article_or_a_section_that_exists():
    for rule in {case.rule for case in ALL}:
        if not re.fullmatch(r"GDPR Art\. \d+(\(\w\))*", rule):
            page, anchor = rule.split("#")
            headings = re.findall("^#+ (.*)", next(ROOT.glob(f"docs/*/{page}")).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], rule


def test_the_page_counts_the_cases():
    page = (ROOT / "docs/guides/conformance.md").read_text()
    for role, count in Counter(case.role for case in ALL).items():
        assert f"| `{role}` | {count} |" in page


@pytest.mark.parametrize("service", ALLOWED)
def test_who_may_call_is_what_the_comments_say(service):
    text = (ROOT / f"protos/expunge/v1/{service}.proto").read_text()
    stated = {
        (role, method)
        for callers, method in re.findall(
            r"^  // ([^.\n]*)\..*\n(?:  //.*\n)*  rpc (\w+)", text, re.MULTILINE
        )
        for role in Role
        if callers == "Any role" or role in callers
    }
    assert stated == {(role, name) for role, names in ALLOWED[service].items() for name in names.split()}


def test_patterns_are_ids_their_starts_wildcards_or_tags():
    def ids(*patterns):
        return [case.id for case in matching(ALL, patterns)]

    assert ids("auditor.seal.honest") == ["auditor.seal.honest"]
    assert ids("processor.join") == ["processor.join.exact", "processor.join.refusals"]
    assert ids("*.rate") == [f"{role}.transport.rate" for role in ("controller", "processor", "auditor")]
    assert ids("distilled", "escrow") == [
        "processor.follow.distilled",
        "controller.request.escrow",
        "processor.expansion.distilled",
    ]
    with pytest.raises(InputError, match=r"no case matches 'processor\.joi'"):
        ids("processor.join", "processor.joi")
