from expunge.vocabulary import Right
from expunge_operator import actions
from expunge_operator.plan import ModelPlan
from simulations import started

SCHEMA = {"columns": [{"type": "number", "name": "worst radius", "low": 10, "high": 25}]}


def test_the_controller_keeps_each_subjects_budget(tmp_path):
    settings = {"models": [], "keep_records": True, "privacy_budget": {"epsilon": 3, "delta": 1.5e-5}}
    with started(tmp_path, schema=SCHEMA, data={"limit": 10, "late": ["1"]}, **settings) as stage:
        actions.set_up(stage)
        client, veteran = stage.client, stage.client.population.members[0]

        def train(name, kind, epsilon):
            client.create_model(ModelPlan(name=name, kind=kind, settings={"epsilon": epsilon}))
            client.settle()
            return client.model(name).reason or client.model(name).state

        def spent(subject):
            access = client.exercise(subject, Right.ACCESS)
            return access.epsilon_spent, access.delta_spent

        assert train("first", "private-moments", 2) == "serving"
        client.create_model(ModelPlan(name="copy", source="first", relation="replica", holder="a"))
        client.consent(["1"])
        assert train("epsilon", "private-logistic", 1.5).endswith("of 9 subjects")
        assert "overspend" in train("delta", "private-moments", 0.5)
        assert (spent(veteran), spent("1")) == ((2, 1e-5), (0, 0))

        # Neither an erasure nor a retirement refunds anything.
        assert client.erase(veteran).state == "erased"
        client.change_model("first", "retire")
        client.consent([veteran])
        assert train("again", "private-logistic", 1.5).endswith("of 9 subjects")

        assert train("last", "private-logistic", 1) == "serving"
        assert (spent(veteran), spent("1")) == ((3, 1e-5), (1, 0))
