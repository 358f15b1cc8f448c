import pytest

from expunge_operator.report.reading import read_folder_overview
from expunge_sim import harness
from expunge_sim.scenario import Scenario, built_in
from simulations import started


@pytest.fixture(scope="session")
def overviews():
    """By folder, what the controller and the auditor said at the end of each run that was `played`."""
    return {}


@pytest.fixture(scope="session")
def played(tmp_path_factory, overviews):
    """The folder of a built-in scenario. Each is run once, and all but the demo on 120 subjects."""
    folders = {}

    def folder_of(name):
        if name not in folders:
            plan = Scenario.read(built_in()[name])
            if name != "demo":
                plan = plan.model_copy(update={"data": plan.data.model_copy(update={"limit": 120})})
            with started(folder := tmp_path_factory.mktemp(name), plan) as stage:
                harness.play(stage)
                overviews[folder] = read_folder_overview(stage.client)
            assert stage.unmet == []
            folders[name] = folder
        return folders[name]

    return folder_of
