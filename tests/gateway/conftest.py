import pytest

from gateways import PEOPLE, customers, with_gateway

MODELS = [{"name": "model"}, {"name": "spare/one"}]


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One simulation for the tests that leave it in working order."""
    home = tmp_path_factory.mktemp("gateway")
    with with_gateway(home / "run", customers(home, models=MODELS)) as pair:
        yield (*pair, iter(PEOPLE[:-2]))
        assert '"fault"' not in (home / "run/gateway/journal.jsonl").read_text()


@pytest.fixture
def client(shared):
    return shared[0]


@pytest.fixture
def caller(shared):
    return shared[1]


@pytest.fixture
def someone(shared):
    """Gives a subject whom no other test has had."""
    return lambda: next(shared[2])


@pytest.fixture
def setting(caller, monkeypatch):
    """Changes a setting of the running gateway for one test."""
    return lambda name, value: monkeypatch.setitem(vars(caller.gateway.config), name, value)
