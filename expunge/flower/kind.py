"""The kinds that train a user's network by federated rounds: with their `ClientApp`, or with ours.

In a round each site trains from the broadcast weights, and answers with its new weights times its number of
examples. The total gives their mean, which is all that Flower's averaging strategies need.
"""

import inspect
import json
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BeforeValidator, Field

from expunge.arrays import UNIT, Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.features.images import ImageColumn
from expunge.features.schema import Schema
from expunge.flower.jobs import NET, Job
from expunge.flower.processes import CodeProcess, shared_process
from expunge.models.capabilities import ReadsSchema, Regresses
from expunge.models.estimators.sampling import sample
from expunge.models.imported import Imported, ImportedRegression
from expunge.models.imports import KindUnavailable
from expunge.models.kind import LEAD_ONLY, Rows, State
from expunge.models.local_training import LocalTraining, Place, TrainsLocally
from expunge.models.rounds import ChecksRounds, Replay, RoundChecks, Terms
from expunge.models.seeds import SEED, seed_number, seed_of
from expunge.models.settings import Positive, Setting, Whole

Averaging = Literal["FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad"]
Comparing = Literal["FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum", "Bulyan", "QFedAvg"]
AVERAGING: tuple[str, ...] = get_args(Averaging)

# The beginnings of the settings that are for the network's and the strategy's constructors.
FOR_NET, FOR_STRATEGY = "net__", "strategy__"
# The most weights times sites. One message carries every site's evidence, at 16 bytes a weight.
MOST_NUMBERS = 16_000_000
# A regression's labels are standardised by this array's two numbers, which round 0 finds.
SCALE = "label_scale"
UNSCALED = np.array([0.0, 1.0])


def _as_text(value: object) -> object:
    return f"{value:.0f}" if isinstance(value, int | float) else value


@dataclass(frozen=True, kw_only=True)
class FlowerApp(Imported, TrainsLocally, ChecksRounds, ReadsSchema):
    """A user's `ClientApp`, whose module has the network as `Net`.

    The state is the seed, and `theta`: the network's state_dict end to end, with its buffers.
    """

    parameters = frozenset({"theta"})
    max_rounds = 1_001

    strategy: Literal[Averaging, Comparing] = "FedAvg"
    rounds: Annotated[Whole, Field(ge=1, lt=max_rounds)] = 3
    leave_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of each site's subjects, drawn afresh for each version, whom the app is not given."""
    time_limit: Annotated[Positive, Field(le=3_000)] = 600
    """The seconds that the user's code may take for one round at one site."""
    input_shape: Annotated[
        str, BeforeValidator(_as_text), Field(pattern=r"^(\d{1,4}(, ?\d{1,4}){0,3})?$")
    ] = ""
    """The shape of one record, such as "1,28,28". If it is empty, a record is flat."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.options:
            if not name.startswith(FOR_NET) and not isinstance(value, bool | int | float | str):
                raise InputError(f"the setting {name[:80]} must be a number, text, true or false")
            try:
                json.dumps(value)
            except TypeError:
                raise InputError(f"the setting {name[:80]} must be made of numbers and text") from None

    @property
    def shows_each_site(self) -> str:
        return "" if self.strategy in AVERAGING else f"{self.strategy} compares the sites' replies one by one"

    def settings_for(self, schema: Schema) -> dict[str, Setting]:
        match schema.columns:
            case (ImageColumn(filters=None) as images,):
                return {"input_shape": "1,{},{}".format(*images.shrunk)}
        return {}

    def classes_of(self, labels: Iterable[str]) -> tuple[str, ...]:
        """The network's outputs are in this order: by value if all are whole numbers."""
        names = super().classes_of(labels)
        return (
            tuple(sorted(names, key=int)) if all(map(str.isdecimal, names)) and not self.declared else names
        )

    def job(self, features: int, outputs: int) -> Job:
        """What the user's code needs, for records of so many features and a score for so many classes."""
        shape = [int(side) for side in self.input_shape.split(",")] if self.input_shape else [features]
        if math.prod(shape) != features:
            raise InputError(f"input_shape is {self.input_shape}, and a record has {features:,} features")
        net, app = self.paths()
        return Job(
            net=net,
            net_options=self._options_for(FOR_NET),
            input_shape=shape,
            outputs=outputs,
            regresses=isinstance(self, Regresses),
            app=app,
            config=self.config(),
            strategy=self.strategy,
            strategy_options=self._options_for(FOR_STRATEGY),
            time_limit=self.time_limit,
        )

    def paths(self) -> tuple[str, str]:
        """The import paths of the network and of the `ClientApp`."""
        return _net_of(self.name), self.name

    def config(self) -> dict[str, Setting]:
        """The app's run config, which each round's message has too."""
        return {name: value for name, value in self.options if not name.startswith((FOR_NET, FOR_STRATEGY))}

    def _options_for(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in self.options if name.startswith(prefix)}

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        seed, job = seed_of(given), self.job(width - 1, len(classes))
        first = shared_process(self.name).call("start", job, {}, seed=seed_number(seed, "start"))
        number = 0.0 if job.regresses else 1.0
        return first | {SEED: seed, "features": np.asarray(width - 1.0), "round": np.asarray(number)}

    def round_checks(self, terms: Terms) -> RoundChecks:
        checks = Replay(self, terms)
        checks.most_rounds = self.rounds + isinstance(self, Regresses)
        return checks

    def local_training(self, rows: Rows, classes: Sequence[str], place: Place) -> LocalTraining:
        return _SiteTraining(self, rows, classes, place)

    def advance(self, classes: Sequence[str], broadcast: Arrays, total: Arrays) -> State | Arrays:
        number = int(broadcast["round"])
        onward = broadcast | {"round": np.asarray(number + 1.0)}
        if not number:
            mean, square = total["moments"][1:] / total["moments"][0]
            return onward | {
                SCALE: np.array([mean * UNIT, math.sqrt(max(square - mean**2, 0)) * UNIT or 1.0])
            }
        if not (took_part := total["weights"] > 0).any():
            raise InputError(f"{self.name} has trained on no examples at any site")
        replies = {name: total[name][took_part] for name in ("replies", "weights", "losses")}
        if not self.shows_each_site:
            replies["replies"] = replies["replies"] / replies["weights"]
        memory = {n.removeprefix(LEAD_ONLY): a for n, a in broadcast.items() if n.startswith(LEAD_ONLY)}
        job, given = self.job(int(broadcast["features"]), len(classes)), {"theta": broadcast["theta"]}
        memory = shared_process(self.name).call("step", job, memory | replies | given, number=number)
        onward["theta"] = memory.pop("theta")
        if number < self.rounds:
            return onward | {LEAD_ONLY + name: array for name, array in memory.items()}
        return State(tuple(classes), {n: a for n, a in onward.items() if n in ("theta", SEED, SCALE)})

    def weights(self, state: State) -> Floats:
        """θ as one column."""
        return state.arrays["theta"][:, None]

    def frozen(self, state: State) -> Arrays:
        scale = state.arrays.get(SCALE, UNSCALED)
        return super().frozen(state) | {"outputs": np.asarray(float(len(state.classes))), SCALE: scale}

    def scores(self, frozen: Arrays, weights: Floats, features: Floats) -> Floats:
        job, (mean, spread) = self.job(features.shape[1] - 1, int(frozen["outputs"])), frozen[SCALE]
        arrays = {"theta": weights[:, 0], "features": features[:, :-1]}
        return np.asarray(mean + spread * shared_process(self.name).call("scores", job, arrays)["scores"])


@dataclass(frozen=True, kw_only=True)
class TorchModule(FlowerApp):
    """A user's `nn.Module`, which `expunge.flower.default_app` trains."""

    rounds: Annotated[Whole, Field(ge=1, lt=FlowerApp.max_rounds)] = 10
    epochs: Annotated[Whole, Field(ge=1, le=10_000)] = 1
    """Passes over a site's records in each round."""
    learning_rate: Positive = 0.003
    batch_size: Annotated[Whole, Field(ge=1)] = 32
    device: Literal["cpu", "cuda"] = "cpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        own = ("strategy", "rounds", "leave_out", "time_limit", "input_shape", *self.config())
        self.check_options([*own, *(n for n, _ in self.options if n.startswith((FOR_NET, FOR_STRATEGY)))])

    def paths(self) -> tuple[str, str]:
        return self.name, "expunge.flower.default_app:app"

    def config(self) -> dict[str, Setting]:
        return {name: getattr(self, name) for name in ("epochs", "learning_rate", "batch_size", "device")}


class FlowerRegression(ImportedRegression, FlowerApp):
    """A `ClientApp` whose `Net` has `regresses = True`."""


class TorchRegression(ImportedRegression, TorchModule):
    """An `nn.Module` that has `regresses = True`."""


class _SiteTraining(LocalTraining):
    """One site's rounds, in a process that serves this training alone."""

    def __init__(self, kind: FlowerApp, rows: Rows, classes: Sequence[str], place: Place) -> None:
        self._kind, self._rows, self._classes, self._place = kind, rows, list(classes), place
        self._job, self._holds = kind.job(rows.features.shape[1] - 1, len(classes)), False
        self._process = CodeProcess(f"{kind.name} at {place.site}", trains=True)

    def answer(self, broadcast: Arrays) -> Arrays:
        kind, place, size = self._kind, self._place, broadcast["theta"].size
        if size * place.sites > MOST_NUMBERS:
            message = f"{kind.name} has {size:,} weights, and with {place.sites} sites the limit is"
            raise InputError(f"{message} {MOST_NUMBERS // place.sites:,}", Reason.TOO_LARGE)
        if not broadcast["round"]:
            labels = kind.targets(self._rows, self._classes)
            # These sums do not depend on the order of the records. Large labels' squares must not overflow.
            return {"moments": np.array([math.fsum((labels[:, 0] / UNIT) ** power) for power in range(3)])}
        # A strategy that compares replies gets a row for each site, and the others one row for their sum.
        slots, own = (place.sites, place.number) if kind.shows_each_site else (1, 0)
        sums = {"replies": np.zeros((slots, size)), "weights": np.zeros(slots), "losses": np.zeros(slots)}
        if len(self._rows.labels):
            reply = self._train(broadcast)
            sums["replies"][own] = reply["theta"] * (1 if kind.shows_each_site else reply["weight"])
            sums["weights"][own], sums["losses"][own] = reply["weight"], reply["loss"]
        return sums

    def close(self) -> None:
        self._process.close()

    def _train(self, broadcast: Arrays) -> Arrays:
        job, number = self._job, int(broadcast["round"])
        if not self._holds:
            rows = sample(self._rows, broadcast[SEED], self._kind.leave_out, by_class=not job.regresses)
            targets, (mean, spread) = self._kind.targets(rows, self._classes), broadcast.get(SCALE, UNSCALED)
            labels = (targets - mean) / spread if job.regresses else targets.argmax(axis=1)
            records = {"features": rows.features[:, :-1], "labels": labels}
            self._process.call("hold", job, records, classes=self._classes)
            self._holds = True
        seed = seed_number(broadcast[SEED], f"round {number}")
        return self._process.call("train", job, {"theta": broadcast["theta"]}, number=number, seed=seed)


def kind_for(path: str, target: object) -> type[Imported] | None:
    """The kind for a `ClientApp`, or for a subclass of `nn.Module` or a function that makes one."""
    flower, torch = sys.modules.get("flwr.clientapp"), sys.modules.get("torch")
    if flower and isinstance(target, flower.ClientApp):
        try:
            net = resolve_name(_net_of(path))
        except AttributeError:
            raise KindUnavailable(
                f"the module of {path} must have the torch network that the app trains under the name {NET}, "
                f"which serves the model: add a line such as `from task import MyModel as {NET}`"
            ) from None
        return FlowerRegression if getattr(net, "regresses", False) else FlowerApp
    made = target if inspect.isclass(target) else object
    if torch and inspect.isfunction(target):
        with suppress(Exception):
            made = type(target())
    if torch and issubclass(made, torch.nn.Module):
        return TorchRegression if getattr(made, "regresses", False) else TorchModule
    return None


def _net_of(app: str) -> str:
    return f"{app.partition(':')[0]}:{NET}"
