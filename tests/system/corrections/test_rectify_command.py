"""`expunge rectify`, its files, and the event."""

import pandas as pd
import pytest

from client_faults import PEOPLE, command, files_with, people, row, write_table
from expunge.errors import InputError
from expunge_operator.inputs.corrections import corrected_rows
from expunge_sim import harness
from simulations import result_in, scenario, started, trained

ANN, BOB = PEOPLE[:2]


def test_the_command_corrects_adds_and_is_never_taken_for_an_erasure(tmp_path):
    run, fixed = tmp_path / "run", tmp_path / "fixed.csv"
    with trained(run, people(tmp_path), processes=True) as client:
        write_table(fixed, [row(1), [ANN.upper(), 33.125, " YES"]])
        said = command("rectify", run, ANN, "--data", fixed).out
        assert "Corrections: 1 rectified" in said and "Requests" not in said
        kit = client.folder.kit(ANN)
        assert (kit.records, kit.labels) == ([{"age": "33.125"}], ["yes"])

        write_table(fixed, [[ANN, 41, "no"]])
        added = [command("rectify", run, ANN, "--data", fixed, "--add", "--json").json for _ in range(2)]
        assert added[0] == added[1] and client.folder.kit(ANN).labels == ["yes", "no"]
        result = result_in(run)
        assert (
            result["requests"] == []
            and [each["state"] for each in result["corrections"]] == ["rectified"] * 2
        )

        paths = [run / each["certificate"] for each in result["corrections"]]
        trust = ("--trust", run / "auditor.pub", "--kit", client.folder.kit_path(ANN))
        assert "of a correction, which shows no erasure, is valid" in command("verify", paths[0], *trust).out
        answer = command("verify", paths[0], *trust, "--json").json
        assert answer["type"] == "correction" and "erasure" not in answer
        assert answer["not_shown"][0].startswith("Any erasure")
        assert command("verify", *paths, *trust).out.count("a correction, and no erasure") == 2

        for arguments, cause in (
            ([BOB, "--data", fixed], "fixed.csv has no subject"),
            ([BOB], "--data"),
            (["nobody", "--data", fixed], "no subject 'nobody' is enrolled"),
            ([BOB, "--data", tmp_path / "people.csv"], "nothing is corrected"),
            ([BOB, "--data", write_table(tmp_path / "bad.csv", [[BOB, "old", "no"]])], "bad.csv"),
        ):
            assert cause in command("rectify", run, *arguments, code=2).err

        frame = pd.DataFrame({"email": [BOB], "Age": [58.5], "outcome": ["no"]})
        assert client.rectify(BOB, frame).state == "rectified"
        assert client.folder.kit(BOB).records == [{"age": "58.5"}]
        assert "Corrections" not in command("erase", run, ANN).out
        assert files_with(run, "33.125") == []
        assert "is erased" in command("rectify", run, ANN, "--data", fixed, code=1).err


def test_where_subjects_are_row_numbers_a_file_must_say_which_row_is_meant(tmp_path):
    rows, header = [row(number)[1:] for number in range(60)], "age,outcome"
    data, fixed = write_table(tmp_path / "data.csv", rows, header), tmp_path / "fixed.csv"
    with trained(tmp_path / "run", data={"path": data, "label": "outcome"}) as client:
        for given in ([[44.5, "no"]], [*rows[:6], [44.5, "no"], *rows[7:]]):
            assert corrected_rows(client.folder, "7", write_table(fixed, given, header)).records == [
                {"age": "44.5"}
            ]
        assert client.rectify("7", fixed).state == "rectified"
        # The data file still has the old row, and that is not taken for rows that have moved.
        del client.population
        assert len(client.population.members) == 60
        with pytest.raises(InputError, match="subjects are row numbers"):
            client.rectify("7", write_table(fixed, rows[1:], header))


def test_a_scenario_corrects_and_its_models_agree_with_a_rebuild(tmp_path):
    events = [
        {"do": "rectify", "random": 3, "cells": {"Mean Radius": 12.5}, "verdicts": {"model": "verified"}},
        {"do": "rectify", "subject": "5", "label": "Unsure"},
        {"do": "rectify", "subject": "5", "like": "300", "add": True},
        {"do": "rectify", "subject": "6", "refused": "BAD_INPUT"},
        {"do": "check", "subject": "5", "expect": "rectified"},
        {"do": "erase", "subject": "5"},
        {"do": "recover", "everyone": True},
    ]
    with started(tmp_path, scenario(events=events, data={"limit": 40}), processes=True) as stage:
        result = harness.play(stage)
    assert result["unmet_expectations"] == []
    assert (len(result["corrections"]), len(result["requests"])) == (5, 1)
