"""Schemathesis, run on the OpenAPI document of a gateway on loopback."""

import json
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from gateways import RECORD, failure, request_for


def test_schemathesis_finds_no_server_error_and_nothing_undescribed(caller, someone, setting, tmp_path):
    # Whatever URL it makes up, nothing is called.
    setting("callback_hosts", ())
    done = caller.carry_out(someone())["subject_request_id"]
    link = caller.post("/v1/links", json=request_for(someone())).json()["url"].split("/")[-2]
    known = {"model": "model", "subject_request_id": done, "link": link}
    lines = ["[parameters]", *(f'"path.{name}" = "{value}"' for name, value in known.items())]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [
        f"{caller.base_url}/openapi.json",
        "--header",
        f"Authorization: {caller.headers['Authorization']}",
    ]
    command += ["--checks", checks, "--max-examples", "10", "--seed", "1", "--suppress-health-check", "all"]
    command += ["--exclude-deprecated", "--phases", "examples,coverage,fuzzing"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed" in done.stdout


def test_any_cells_get_an_answer_or_the_name_of_a_field(caller):
    """The document cannot say which columns a model has, so Schemathesis never gets this far."""
    numerals = st.text("0123456789.,%$()eE-+ ", max_size=12)
    cells = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | numerals

    @settings(max_examples=60, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.fixed_dictionaries(dict.fromkeys(RECORD, cells)), min_size=1, max_size=2))
    def ask(records):
        reply = caller.post("/v1/models/model/predict", content=json.dumps({"records": records}))
        assert reply.status_code == 200 or failure(reply)[2].startswith("records["), reply.text

    ask()
