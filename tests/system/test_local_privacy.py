import numpy as np
import pytest

from expunge.client import SubjectClient
from expunge.errors import InputError
from expunge.privacy.reports import SILENT, Columns
from expunge.protocol import wire
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from expunge_sim.cheats.subject import submit_falsely
from simulations import started

TREE = {"name": "tree", "kind": "local-tree", "settings": {"epsilon": 1}}


def test_only_reports_leave_a_device(tmp_path, monkeypatch):
    sent, enrol = [], SubjectClient.enrol
    monkeypatch.setattr(
        SubjectClient, "enrol", lambda self, asked: sent.extend(asked.enrollees) or enrol(self, asked)
    )
    with started(tmp_path, models=[TREE], data={"limit": 60, "holdout": 0.3}) as stage:
        actions.set_up(stage)
        client, population, layout = stage.client, stage.client.population, stage.client.folder.schema.layout

        assert len(sent) == 60
        reports = np.vstack([wire.unpack_encoded(e.opening.records.steps, layout) for e in sent])
        assert ((Columns.of(layout).read(reports) != SILENT).sum(axis=1) == 1).all()
        truths = population.records_of(
            [*population.members, *population.held_out], population.schema.layout
        ).labels
        assert (truths != [e.opening.records.labels[0] for e in sent]).sum() > 5

        for kind, settings in (("exact", {}), ("local-tree", {"epsilon": 0.5})):
            with pytest.raises(InputError, match="randomised with ε = 1"):
                client.create_model(ModelPlan(name="other", kind=kind, settings=settings))

        first, second, third = population.members[:3]
        report = client.folder.kit(first).report
        assert client.erase(first).state == "erased"
        assert client.folder.kit(first).report is None
        client.consent([first])
        assert client.folder.kit(first).report == report

        false = submit_falsely(client, third, "altered")
        client.settle()
        assert client.request(false.request_id).bad_records

        kit = client.folder.kit(second)
        kit.report = None
        kit.write(client.folder.kit_path(second))
        client.request_erasure(second)
        assert "never sent" in client.folder.damage[client.folder.kit_path(second)]
