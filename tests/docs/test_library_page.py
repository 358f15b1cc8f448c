import re

from checkout import ROOT
from expunge import models

PAGE = (ROOT / "docs" / "reference" / "library.md").read_text(encoding="utf-8")


def test_the_examples_run_in_order():
    examples, names = re.findall(r"```python\n(.*?)```", PAGE, flags=re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)


def test_every_listed_estimator_can_be_imported():
    listed = re.findall(r"^\| `([A-Z]\w+)` \|", PAGE, flags=re.MULTILINE)
    assert listed and all(hasattr(getattr(models, name), "forget") for name in listed)
