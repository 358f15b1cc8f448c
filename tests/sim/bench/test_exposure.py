"""The exposure benchmark, at a small size."""

import real_data
from client_faults import command
from simulations import expunge


def figures(*arguments, code):
    """In this process, where the noise is repeatable."""
    done = command("bench", "exposure", *arguments, "--json", code=code)
    return {figure["name"]: figure for figure in done.json["figures"]}


def test_without_noise_the_targets_are_missed():
    found = figures(
        "breast-cancer", "--rows", 200, "--trials", 4, "--averaged", 1, "--set", "noise=0", code=1
    )
    for whom in ("random subjects", "the 1% who move it most"):
        picked = found[f"Picked out, of {whom}: by likelihood"]
        assert (picked["value"], picked["trials"], picked["met"]) == (1, 4, False)
        assert found[f"Picked out by averaging, of {whom}: knowing the weights too"]["value"] == 1
    assert found["Picked out, of the 1% who move it most: by likelihood, had they stayed"]["value"] == 0
    assert not found["Differencing, of random subjects: the gain, knowing H"]["met"]


def test_no_erased_record_is_read_from_a_hessian():
    found = figures("hessian", "--rows", 600, "--data", real_data.require("data"), code=0)
    name = "Erased records read from the Hessian, with a feature each to themselves"
    assert found[f"{name}: without the defence"]["value"] > 0.5 and found[f"{name}: as stored"]["value"] == 0


def test_a_missing_file_or_name_is_refused_before_anything_runs(tmp_path):
    assert (
        "set --data"
        in expunge("bench", "exposure", "breast-cancer", "sms", "--data", tmp_path, code=2).stderr
    )
    assert "choose from" in expunge("bench", "exposure", "adults", code=2).stderr
