"""What a simulation's journals add to the report."""

import json
import shutil

from expunge_operator.folder.layout import OperatorFolder
from expunge_sim.report.facts import gather
from expunge_sim.report.page import render
from expunge_sim.report.run_log import RunLog


def test_a_changed_byte_costs_a_journal_one_line(played, overviews, tmp_path):
    """Once in each sort of line, in the name of a field, where it leaves valid JSON."""
    folder = shutil.copytree(played("demo"), tmp_path / "run")
    whole, tried = len(RunLog(folder).events), set()
    for path in sorted(folder.rglob("journal.jsonl")):
        lines = path.read_bytes().splitlines(keepends=True)
        for place, line in enumerate(lines):
            event = json.loads(line)
            if (sort := (event["event"], event.get("what"), event.get("state"))) not in tried:
                tried.add(sort)
                field = f'"{list(event)[-2]}":'.encode()
                path.write_bytes(
                    b"".join([*lines[:place], line.replace(field, field.upper()), *lines[place + 1 :]])
                )
                assert len(RunLog(folder).events) == whole - 1
                assert render(gather(OperatorFolder(folder), overviews[played("demo")])).html
        path.write_bytes(b"".join(lines))
    assert len(tried) > 10
