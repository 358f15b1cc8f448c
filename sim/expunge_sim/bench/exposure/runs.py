"""The data sets of the exposure benchmark, and one run of the services for each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from expunge.attacks import fitting
from expunge.data.bundled import bundled_table
from expunge.data.options import ReadOptions
from expunge.data.tables import Table, read_table
from expunge.errors import InputError, Reason
from expunge.features.columns import NumberColumn
from expunge.models.predictor import Predictor
from expunge.protocol import wire
from expunge_operator import actions
from expunge_sim import harness
from expunge_sim.attacks.context import AttackContext
from expunge_sim.attacks.plan import AttackName, AttackPlan, Variant
from expunge_sim.attacks.stored import Stored
from expunge_sim.bench.exposure.erasures import Trials, erase
from expunge_sim.bench.exposure.figures import Options, Rate
from expunge_sim.fleets.threads import ThreadFleet
from expunge_sim.holders import held_by
from expunge_sim.scenario import Scenario
from expunge_sim.session import RunSession

MODEL = "model"
# So many people are erased before the stored state is read.
BEFORE_READING = 5


@dataclass(frozen=True)
class DataSet:
    """A public data set, and what is measured on it."""

    title: str
    file: str | None
    """In the folder of public data. None for scikit-learn's breast cancer records."""
    label: str = "outcome"
    read: ReadOptions | None = None
    limit: int | None = None
    pictures: bool = False
    """Pictures are in their own folder, and only the accuracy is measured on them."""
    wide: bool = False
    """A release of many features is slow, so there are a third of the trials and no averaging."""
    fitted: bool = False
    """Whether synthetic records are fitted to the stored sums, which is too slow for a large table."""
    most_cost: float | None = None
    """The most accuracy that the noise may cost."""
    least_accuracy: float | None = None
    hessian: bool = False
    """Whether it is a logistic model's stored Hessian that is read, and nothing else measured."""

    def path(self, options: Options) -> Path | None:
        """Raises `InputError` if the file is missing."""
        if self.file is None:
            return None
        folder, option = (options.fashion, "--fashion") if self.pictures else (options.data, "--data")
        if not (path := folder / self.file).exists():
            message = f"there is no {path}; set {option}, and see docs/reference/accuracy.md"
            raise InputError(message, Reason.NOT_FOUND)
        return path


_MESSAGES = ReadOptions(columns=("label", "text"), quotes=False)
DATA_SETS = {
    "adult-1600": DataSet("Adult, 1,600 rows", "adult.csv", limit=2_000, fitted=True),
    "adult": DataSet("Adult, all rows", "adult.csv", most_cost=0.002),
    "german": DataSet("German credit", "tables/german.csv"),
    "breast-cancer": DataSet("Breast cancer", None),
    "phoneme": DataSet("Phonemes", "tables/phoneme.csv", fitted=True),
    "sms": DataSet(
        "SMS spam", "sms-spam.tsv", "label", _MESSAGES, wide=True, most_cost=0.005, least_accuracy=0.975
    ),
    "fashion": DataSet(
        "Fashion-MNIST", "train-images-idx3-ubyte.gz", "label", pictures=True, most_cost=0.005
    ),
    "hessian": DataSet("A logistic model of Adult, 1,600 rows", "adult.csv", limit=2_000, hessian=True),
}


def measure(data: DataSet, options: Options) -> Iterator[Rate]:
    """Every figure of one data set. A fifth of its subjects are held out, as by default."""
    path = data.path(options)
    table = read_table(path, label=data.label, options=data.read) if path else bundled_table("breast-cancer")
    if data.hessian:
        yield from _hessian(table, data, options)
        return
    with _run(table, data, options) as session:
        if not data.pictures:
            context = _context(session, leaving := session.draw(BEFORE_READING))
            trials = Trials(session, context)
            yield from trials.two_releases(-(-options.trials // 3) if data.wide else options.trials)
            if options.averaged and not data.wide:
                yield from trials.averaging(options.averaged)
            yield from _stored(session, context, leaving, "Records read from the sums", "read")
            if data.fitted and fitting.is_fittable(context.layout):
                yield from _fitted(context)
        if data.most_cost is not None:
            yield from _accuracy(session, data, -(-options.trials // 3))


@contextmanager
def _run(
    table: Table, data: DataSet, options: Options, kind: str = "exact", **plan: Any
) -> Iterator[RunSession]:
    limit = min(filter(None, (data.limit, options.rows)), default=None)
    plan |= {"data": {"path": table.name, "limit": limit}, "seed": options.seed, "recheck_seconds": 86_400}
    plan |= {"models": [{"name": MODEL, "kind": kind, "settings": options.settings}]}
    with harness.temporary(Scenario.parse(plan, "the benchmark"), table, ThreadFleet) as session:
        actions.set_up(session)
        yield session


def _context(session: RunSession, leaving: Sequence[str]) -> AttackContext:
    client = session.client
    return AttackContext(client, client.model(MODEL), leaving, AttackPlan(attacks=(AttackName.STORED,)))


def _stored(
    session: RunSession, context: AttackContext, leaving: Sequence[str], name: str, counted: str
) -> Iterator[Rate]:
    """Erase, and read the holder's state. Either everyone's records are counted, or the erased people's."""
    for subject in leaving:
        erase(session.client, subject)
    (attack := Stored(context)).conclude()
    total = len(context.members if counted == "read" else context.erased)
    for variant, found in attack.found.items():
        hits = [place < found[counted] for place in range(total)]
        if variant is Variant.AFTER:
            yield Rate.of_hits(f"{name}: as stored", hits, 0.0)
        else:
            yield Rate.of_hits(f"{name}: without the defence", hits)


def _fitted(context: AttackContext) -> Iterator[Rate]:
    """After the erasures. Strangers show how many records a guess matches by being typical."""
    for how, state in ("without the defence", Stored(context).undefended()), ("as stored", context.stored()):
        guesses = fitting.fit_records(context.kind, state, context.layout)
        for whose, sample in ("Members", context.remaining), ("Strangers", context.strangers):
            hits = fitting.matched(guesses, fitting.places(context.layout, sample.encoded))
            yield Rate.of_hits(f"{whose} matched by a fitted record: {how}", hits.tolist())


def _hessian(table: Table, data: DataSet, options: Options) -> Iterator[Rate]:
    """Some people each leave a different number blank, and are erased."""
    table = table.taken(range(min(filter(None, (data.limit, options.rows)))))
    numbers = [column.name for column in table.draft().schema.columns if isinstance(column, NumberColumn)]
    records, leaving = list(table.records), table.subjects[: len(numbers)]
    for row, column in enumerate(numbers):
        records[row] = {**records[row], column: ""}
    table = replace(table, records=records)
    drafted = table.draft().schema
    # A drafted schema gives a blank the slot of a common value. One that is written by hand may not.
    own = [c.model_copy(update={"missing": None}) if c.name in numbers else c for c in drafted.columns]
    written = type(drafted).model_validate(dict(drafted) | {"columns": own})
    # Naming them in an event keeps them among those who are trained on.
    events = [{"do": "erase", "subjects": leaving}]
    # A model that retired would leave nothing to read.
    options = replace(options, settings={"drift_budget": 1e9, **options.settings})
    for how, schema in ("a drafted schema", drafted), ("a feature each to themselves", written):
        with _run(table, data, options, "logistic", schema=schema, events=events) as session:
            name = f"Erased records read from the Hessian, with {how}"
            yield from _stored(session, _context(session, leaving), leaving, name, "read_of_erased")


def _accuracy(session: RunSession, data: DataSet, releases: int) -> Iterator[Rate]:
    """On the held-out subjects, of each release as it is served, and of the holder's state without noise."""
    client, population, pairs = session.client, session.client.population, []
    model, rows = client.model(MODEL), [row for s in population.held_out for row in population.rows[s]]
    kind, encoded = wire.unpack_kind(model.spec), population.encoded[rows]
    labels = np.array(population.table.labels)[rows]
    for subject in session.draw(releases):
        erase(client, subject)
        if (state := held_by(client, model)[0]) is None:
            raise InputError(f"the holder of {MODEL} has stored nothing that can be read")
        answers = (
            Predictor.of(kind, wire.unpack_layout(model.spec.layout), state).answer(encoded),
            client.predict(MODEL, encoded, check=False),
        )
        pairs.append([kind.quality(*answer, labels) for answer in answers])
    exact, served = np.mean(pairs, axis=0).tolist()
    yield Rate("Accuracy without noise", exact, trials=releases)
    yield Rate("Accuracy as served", served, least=data.least_accuracy, trials=releases)
    yield Rate("Accuracy that the noise costs", exact - served, most=data.most_cost, trials=releases)
