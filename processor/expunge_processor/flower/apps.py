"""The Flower apps: the lead adds up what the sites compute, round by round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from expunge.aggregation.totals import plain_total
from expunge.arrays import Arrays
from expunge.models.capabilities import round_checks
from expunge.models.kind import Kind, State
from expunge.models.rounds import Terms
from expunge.models.training import train
from expunge.v1 import Signed
from expunge_processor.flower import masking, messages
from expunge_processor.rounds import SiteRounds


@dataclass(frozen=True)
class Job:
    """What a lead trains."""

    kind: Kind
    width: int
    classes: tuple[str, ...]
    given: Arrays
    mask_keys: tuple[Signed, ...] | None = None
    """The sites' keys, or None if the rounds are not masked."""


def server_app(job: Job, finish: Callable[[State], None]) -> ServerApp:
    """The lead's app, which hands the trained state to `finish`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        finish(train(job.kind, job.width, job.classes, job.given, collector(job, grid)))

    return app


def collector(job: Job, grid: Grid) -> Callable[[Arrays], Arrays | None]:
    """The function that runs the job's next round, as `train` takes it."""
    if job.mask_keys is not None:
        checks = round_checks(job.kind, Terms(job.width, job.classes, job.given))
        return masking.Collector(grid, job.classes, job.mask_keys, evidence=checks.has_evidence).collect

    def collect(broadcast: Arrays) -> Arrays:
        replies = messages.ask(grid, messages.content(broadcast, job.classes), MessageType.TRAIN)
        return plain_total(job.kind, map(messages.arrays, replies))

    return collect


def client_app(summarise: Callable[[Sequence[str], Arrays], Arrays], rounds: SiteRounds | None) -> ClientApp:
    """A site's app, which answers each round with sums over its records. With `rounds`, they are masked."""
    app = ClientApp()

    @app.train(mods=[masking.masking_mod(rounds)] if rounds else [])
    def answer(message: Message, context: Context) -> Message:
        sums = summarise(messages.classes(message), messages.arrays(message))
        return Message(RecordDict({"arrays": messages.record(sums)}), reply_to=message)

    if rounds:
        masking.answer_evidence(app, rounds)
    return app
