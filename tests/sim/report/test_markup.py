"""Whatever a user called something, the page shows it as text."""

from PIL import Image

from browsers import look, report_of, texts, visiting
from expunge_sim import harness
from simulations import scenario, started

PARTY, MODEL, COLUMN = "<img src=x onerror=alert(1)>", "</script><b id=planted>", "<i id=planted>&amp;"
LABEL, SUBJECT, TITLE = (
    "<svg id=planted onload=alert(2)>",
    '"><p id=planted>',
    "<!--<script>{{ 7*7 }}</title>",
)


def shown_as_text(browser, folder, *texts):
    with visiting(browser, report_of(folder)) as page:
        assert page.locator("#planted, img[src=x], [onerror], [onload]").count() == 0
        assert [text for text in texts if text not in page.inner_text("main")] == []
        return page.title()


def test_in_a_party_a_model_a_column_a_subject_and_a_title(browser, tmp_path):
    rows = [f"p{n},{'ab'[n % 2]},{n % 7},{'xy'[n % 3 == 0]}" for n in range(79)]
    rows.append('"""><p id=planted>",a,1,x')
    (data := tmp_path / "people.csv").write_text("\n".join([f"who,{COLUMN},size,label", *rows]))
    plan = scenario(
        [PARTY, "constructor"],
        data={"path": data, "subject": "who", "holdout": 0.2},
        title=TITLE,
        models=[{"name": MODEL}, {"name": "__proto__"}],
        events=[{"do": "attack", "attacks": ["attribute"], "column": COLUMN, "subject": SUBJECT}],
    )
    with started(tmp_path / "run", plan) as stage:
        assert harness.play(stage)["unmet_expectations"] == []
    assert (
        shown_as_text(browser, tmp_path / "run", PARTY, MODEL, COLUMN, SUBJECT, TITLE) == f"{TITLE} · Expunge"
    )


def test_in_a_label(browser, tmp_path):
    for shade, name in enumerate([LABEL, *"abcde"]):
        (tmp_path / "faces" / name).mkdir(parents=True)
        Image.frombytes("L", (3, 2), bytes(255 * (n == shade) for n in range(6))).save(
            tmp_path / "faces" / name / "1.png"
        )
    events = [{"do": "attack", "attacks": ["inversion"], "subject": "a"}]
    models = [{"name": "model", "settings": {"noise": 0}}]
    with started(tmp_path / "run", data={"path": tmp_path / "faces"}, models=models, events=events) as stage:
        harness.play(stage)
    shown_as_text(browser, tmp_path / "run", LABEL)
    with visiting(browser, report_of(tmp_path / "run")) as page:
        assert texts(page, ".attack .finding") == [
            "After the erasure, the erased person cannot be recognised. Before it, they could."
        ]
        assert texts(page, ".attack .figure")[:2] == ["1 of 1 erased", "0 of 1 erased"]
        assert page.locator(".attack .axis span").all_inner_texts() == ["0%", "25%", "50%", "75%", "100%"]
        look(page, "inversion")
