"""`predict` withholds a false answer, and `dispute` has its certificates revoked."""

import json

from simulations import expunge, result_in

SCENARIO = """
data = { path = "people.csv", label = "kind", holdout = 0 }
processors = [{ name = "a", cheat = "two-faced" }]
models = [{ name = "model" }]
"""


def test_from_a_false_answer_to_a_revoked_certificate(tmp_path):
    rows = [f"{n % 7},{n % 5},{'ab'[n % 7 > 3]}" for n in range(60)]
    (tmp_path / "people.csv").write_text("\n".join(["x,y,kind", *rows]))
    (questions := tmp_path / "questions.csv").write_text("x,y\n6,1\n")
    (tmp_path / "s.toml").write_text(SCENARIO)
    expunge("up", tmp_path / "s.toml", "--out", run := tmp_path / "run")
    try:
        honest = json.loads(expunge("predict", run, questions, "--keep", "--json").stdout)
        assert honest["checked"] == "scores"
        assert "--show-records" in expunge("dispute", run, *honest["saved"], code=2).stderr
        assert "does not show" in expunge("dispute", run, *honest["saved"], "--show-records", code=1).stderr

        expunge("erase", run, "3")
        certificate = (run / result_in(run)["requests"][0]["certificate"]).read_text()
        unchecked = json.loads(expunge("predict", run, questions, "--no-check", "--json").stdout)
        assert (unchecked["checked"], unchecked["scores"]) == ("nothing", honest["scores"])
        withheld = expunge("predict", run, questions, code=1)
        assert withheld.stdout == ""
        command = withheld.stderr.splitlines()[-1].split()
        expunge("erase", run, "4")
        assert "revoked by this: 2" in expunge(*command[1:]).stdout

        result = result_in(run)
        assert [request["state"] for request in result["requests"]] == ["failed"] * 2
        assert "customer has proved" in result["models"][0]["failure"] and result["damage"] == []
        (copy := tmp_path / "copy.json").write_text(certificate)
        assert "revoked" in expunge("verify", copy, "--trust", run / "auditor.pub", code=1).stdout
        assert "--no-check" in expunge("predict", run, questions, code=1).stderr
        assert "not a saved answer" in expunge("dispute", run, copy, code=2).stderr
    finally:
        expunge("down", run)
