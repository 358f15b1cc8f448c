"""A certificate names the schema that its guarantee is relative to."""

import json

import pytest
from typer.testing import CliRunner

from expunge.client.terms import read_schema
from expunge.errors import ExpungeError
from expunge_cli import app
from expunge_controller.config import ControllerConfig
from expunge_operator.plan import ModelPlan
from expunge_operator.report.reading import read_folder_overview
from expunge_operator.results.writing import Results
from simulations import trained

MODELS = [{"name": "model"}, {"name": "copy", "holder": "a", "source": "model", "relation": "replica"}]
DECLARED = {"columns": [{"type": "number", "name": "mean radius", "low": 0, "high": 40}]}


def verified(client, *options, code=0):
    """What `expunge verify` says of the latest certificate."""
    folder, request = client.folder.path, Results(client).write()["requests"][-1]
    words = ["verify", folder / request["certificate"], "--trust", folder / "auditor.pub", "--json", *options]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def restart_naming(client, digest):
    client.fleet.stop("controller")
    path = client.folder.party("controller") / "party.toml"
    path.write_text(ControllerConfig.load(path).model_copy(update={"schema_digest": digest}).toml())
    client.fleet.start("controller")


@pytest.mark.parametrize("schema", [None, DECLARED])
def test_every_finding_names_the_schema_of_the_scenario_file(tmp_path, schema):
    with trained(tmp_path / "run", models=MODELS, schema=schema) as client:
        request, file = client.erase(client.population.members[0]), tmp_path / "run/scenario.toml"
        digest = read_schema(file).digest
        named = [
            (finding.schema.digest, finding.schema.drafted_from_subjects) for finding in request.findings
        ]
        assert named == [(digest, schema is None)] * 2
        said = verified(client, "--schema", file)
        ((_, request),) = read_folder_overview(client).requests()
        (sentence,) = request.certificate.schemas
        assert (
            digest in sentence and ("not drafted" in sentence) == bool(schema) and sentence in said["shown"]
        )

        (other := tmp_path / "other.toml").write_text(file.read_text().replace("mean radius", "radius"))
        assert f"it names the schema {digest}" in verified(client, "--schema", other, code=1)["reason"]


def test_a_model_from_before_the_digest_was_set_names_none_and_is_still_the_same_model(tmp_path):
    with trained(tmp_path, models=[], keep_records=True) as client:
        restart_naming(client, None)
        client.create_model(ModelPlan(name="old"))
        restart_naming(client, client.folder.schema.digest)
        for name in ("old", "new"):
            client.create_model(ModelPlan(name=name))
        client.settle()
        findings = client.erase(client.population.members[0]).findings
        assert {finding.model: finding.HasField("schema") for finding in findings} == {
            "old": False,
            "new": True,
        }
        assert any(line.endswith("none is named for old.") for line in verified(client)["not_shown"])
        assert (
            "no schema for old" in verified(client, "--schema", tmp_path / "scenario.toml", code=1)["reason"]
        )

        restart_naming(client, "0" * 64)
        with pytest.raises(ExpungeError, match="new is the name of a different model"):
            client.create_model(ModelPlan(name="new"))
