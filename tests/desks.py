"""A deployment whose people are easy to search for, and its operator's commands."""

import base64
import subprocess
from contextlib import ExitStack

import numpy as np

from client_faults import (
    command,
    enrolled,
    write_table,
)
from expunge.client import read_terms
from expunge.protocol import wire
from expunge.vocabulary import Role
from expunge_operator.client import FolderClient
from expunge_operator.folder.layout import OperatorFolder
from expunge_sim.fleets.launch import build
from simulations import COMMAND

HEADER = "email,name,a,b,outcome"
IDS = [f"canary{number}@example.org" for number in range(40)]
ANN, BOB, CAT, DAN, EVE, LATE = IDS[:6]
ROWS = [
    [subject, f"CanaryName{number}x", f"{a:.6f}1", f"{b:.6f}1", "yes" if a > b else "no"]
    for number, (subject, (a, b)) in enumerate(
        zip(IDS, np.random.default_rng(0).uniform(10, 90, (40, 2)), strict=True)
    )
]
NEW = ["canary-new@example.org", "CanaryNew", "31.415926", "27.182818", "yes"]
SCENARIO = f"""
processors = [{{ name = "north" }}, {{ name = "south" }}]
events = [{{ do = "erase", subjects = {IDS[:5]}, say = "{ANN} asks" }}]

[data]
path = "people.csv"
label = "outcome"
subject = "email"
late = ["{LATE}"]

[schema]
classes = ["no", "yes"]
columns = [
    {{ type = "number", name = "a", low = 0, high = 100 }},
    {{ type = "number", name = "b", low = 0, high = 100 }},
]
"""


class Deployment:
    """`settings` go at the top of the scenario. The parties are threads, unless they are `processes`."""

    def __init__(self, hosts, stack, free_address, settings="", scenario=SCENARIO, processes=False):
        self.hosts, self.desk, self.processes = hosts, hosts.folder("desk"), processes
        self.data = write_table(hosts.host("desk") / "people.csv", ROWS, HEADER)
        hosts.scenario.write_text(settings + scenario)
        hosts.lay_out(lambda name: ["--address", free_address()])
        self.terms = read_terms(self.desk / "scenario.toml")
        self.servers = {}
        self.running = {name: stack.enter_context(ExitStack()) for name, _ in hosts.parties}
        for wait in [self.start(name) for name in self.running]:
            wait()

    def start(self, name):
        role, config, stack = (
            dict(self.hosts.parties)[name],
            self.hosts.folder(name) / "party.toml",
            self.running[name],
        )
        if self.processes:
            serve = [COMMAND, "serve", role, "--config", config]
            party = stack.enter_context(subprocess.Popen(serve, stderr=subprocess.PIPE, text=True))
            stack.callback(party.terminate)
            return lambda: next(line for line in party.stderr if "is serving" in line)
        server = self.servers[name] = build(Role(role), config)
        server.start()
        stack.callback(server.party.close)
        stack.callback(server.stop)
        return lambda: None

    def set_escrow(self, on):
        self.running["controller"].close()
        config = self.hosts.folder("controller") / "party.toml"
        config.write_text(config.read_text().replace(f"escrow = {not on}".lower(), f"escrow = {on}".lower()))
        self.start("controller")()

    def __call__(self, name, *arguments, code=0):
        return command(name, self.desk, *arguments, code=code)

    def client(self):
        return FolderClient(OperatorFolder.open(self.desk))

    def enrolled(self):
        with self.client() as client:
            return enrolled(client)

    def settle(self):
        with self.client() as client:
            client.settle()

    def erase(self, *arguments):
        """Each request's subject and verdicts."""
        requests = self("erase", *arguments, "--json").json["requests"]
        return [(each["subject"], *(v["verdict"] for v in each["verdicts"])) for each in requests]

    def exposed(self):
        """Which of ids, cells and encoded records are in the operator's files, or in their names."""
        paths = list(self.desk.rglob("*"))
        held = b"\0".join(
            [
                *(bytes(p.relative_to(self.desk)) for p in paths),
                *(p.read_bytes() for p in paths if p.is_file()),
            ]
        )
        records = [{"a": a, "b": b} for _, _, a, b, _ in (*ROWS, NEW)]
        encoded = [wire.pack_encoded(self.terms.schema.encode([record])) for record in records]
        canaries = {
            "ids": [b"canary", b"Canary", b"CANARY"],
            "cells": [cell.encode() for record in records for cell in record.values()],
            "encoded": [
                spelt(each)
                for each in encoded
                for spelt in (bytes, lambda b: b.hex().encode(), lambda b: base64.b64encode(b)[:10])
            ],
        }
        return {what for what, words in canaries.items() if any(word in held for word in words)}
