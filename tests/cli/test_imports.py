"""A command starts quickly because it imports only what it uses."""

import pytest

from expunge_operator.results.writing import Results
from simulations import bundled, expunge, imported, listing_imports, trained

NEVER_EVERY_DAY = {"alembic", "fastapi", "flwr", "matplotlib", "pandas", "sklearn", "sqlalchemy", "torch"}
NEVER_EVERY_DAY |= {"expunge.attacks", "scipy.optimize", "scipy.stats"}
NEVER_OFFLINE = NEVER_EVERY_DAY | {"expunge_sim", "grpc", "jinja2", "numpy", "PIL", "scipy"}


def loaded_by(*arguments):
    modules = imported(expunge(*arguments, env=listing_imports()).stderr)
    assert "typer" in modules
    return modules


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with trained(tmp_path_factory.mktemp("imports") / "run") as client:
        yield client


def test_help_loads_no_commands_code():
    assert not loaded_by("--help") & {*NEVER_OFFLINE, "cryptography", "pydantic"}


def test_verify_loads_no_client_and_no_mathematics(client):
    request, folder = client.erase(client.population.members[0]), client.folder.path
    Results(client).write()
    certificate = folder / "certificates" / f"{request.request_id}.json"
    assert not loaded_by("verify", certificate, "--trust", folder / "auditor.pub") & NEVER_OFFLINE


def test_an_everyday_command_loads_no_service_and_no_large_library(client, tmp_path):
    folder, table = client.folder.path, bundled("breast-cancer")
    (records := tmp_path / "new.csv").write_text(
        "\n".join(map(",".join, (table.columns, table.records[0].values())))
    )
    assert not loaded_by("status", folder) & NEVER_EVERY_DAY
    assert not loaded_by("erase", folder, client.population.members[1]) & NEVER_EVERY_DAY
    assert not loaded_by("predict", folder, records) & NEVER_EVERY_DAY
