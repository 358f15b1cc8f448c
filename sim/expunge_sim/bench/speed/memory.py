"""The most memory that a process has had resident, as Linux reports it."""

from pathlib import Path

from expunge_sim.bench.speed.measurement import Measurement
from expunge_sim.client import Client

MOST_MEGABYTES = 2_000


def largest_service(client: Client, name: str) -> Measurement:
    """The highest peak among a simulation's parties, held to the target for every service."""
    peak = max(peak_of(client.fleet.pid(party)) for party in client.fleet.names)
    return Measurement(name, peak, "MB", most=MOST_MEGABYTES)


def peak_of(process: object) -> float:
    """In megabytes, for a process's id or `self`."""
    return peak_in(Path(f"/proc/{process}/status").read_text())


def peak_in(status: str) -> float:
    """In megabytes, from the text of a process's status file."""
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
