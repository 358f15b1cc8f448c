"""Any trained torch classifier, given one last pass over its data so that it can forget."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from torch import Tensor, nn

from expunge import limits
from expunge.arrays import Arrays, Floats
from expunge.errors import InputError, Reason
from expunge.models.estimators.base import RetiredError
from expunge.models.estimators.objectives import RETRAIN
from expunge.models.kind import Rows, State
from expunge.models.settings import PYTHON_ONLY
from expunge.models.training import add_up, train
from expunge.networks.curvature import apply_power
from expunge.networks.function import Function
from expunge.networks.kind import Network
from expunge.networks.own_function import OwnFunction, checked_function, refusing

ROWS_AT_ONCE = 4_096
PROBES = 8
FAULT = "the module cannot be run or differentiated on these records"


@dataclass(frozen=True, kw_only=True)
class _OwnModule(Network):
    """The network kind for a module that runs in the caller's process, and so needs no description."""

    own: OwnFunction = field(repr=False, metadata=PYTHON_ONLY)

    def function(self, arrays: Arrays) -> Function:
        return self.own

    def start(self, width: int, classes: Sequence[str], given: Arrays) -> Arrays:
        return given

    def frozen(self, state: State) -> Arrays:
        return {}


class AdoptedNetwork:
    """A float64 copy of a classifier that was trained with cross-entropy. It keeps no records.

    `X` is a batch as the module takes it, and `y` holds output positions. `l2` is λ for a loss summed
    over records, and damps the curvature. `weights`, if given, is loaded into the copy.
    Weights that require no gradient are frozen, and never move. A module with a trained recurrent or
    attention layer gets the full Hessian, whatever `full_hessian_up_to` is, or is refused as too large.
    It is retired once its drift passes `drift_budget`, or when forgetting would change a forgotten
    record's own log-odds by more than `move_budget`.
    """

    guarantee = Network.guarantee

    @refusing(FAULT)
    def __init__(
        self,
        module: nn.Module,
        X: ArrayLike,
        y: ArrayLike,
        *,
        weights: Mapping[str, Tensor] | None = None,
        l2: float = 1.0,
        drift_budget: float = 0.1,
        move_budget: float = Network.move_budget,
        full_hessian_up_to: int = 1_024,
    ) -> None:
        inputs = _numbers(X)
        probes = inputs[:: math.ceil(len(inputs) / PROBES)]
        function = checked_function(module if weights is None else _loaded(module, weights), probes)
        if function.unfactored:
            if function.size > limits.CURVATURE:
                raise InputError(
                    f"{function.unfactored[0]} is a matrix of no plain linear or convolutional layer, so the "
                    f"module needs the full Hessian, and may have {limits.CURVATURE:,} weights that are not "
                    f"frozen; it has {function.size:,}. {RETRAIN}",
                    Reason.TOO_LARGE,
                )
            full_hessian_up_to = limits.CURVATURE
        self.kind = _OwnModule(
            own=function,
            l2=l2,
            drift_budget=drift_budget,
            move_budget=move_budget,
            full_hessian_up_to=full_hessian_up_to,
        )
        self._classes = tuple(map(str, range(function.output_shape[0])))
        labels = self._labels(y, len(inputs))
        if absent := sorted(set(self._classes) - set(labels.tolist()), key=int):
            raise InputError(
                f"no record is of class {absent[0]}; give all the records the module was trained on"
            )
        given = {"theta": function.own_theta()}
        # Beside later weights, the adopted ones would give erased records away.
        for name in function.shapes:
            function.module.get_parameter(name).zero_()

        def collect(sent: Arrays) -> Arrays:
            spans = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(inputs), ROWS_AT_ONCE))
            batches = (Rows(self._design(inputs[s]), labels[s]) for s in spans)
            return add_up(self.kind.summarise(rows, self._classes, sent) for rows in batches)

        self._state: State | None = train(
            self.kind, math.prod(inputs.shape[1:]) + 1, self._classes, given, collect
        )

    @property
    def state(self) -> State:
        if self._state is None:
            raise RetiredError
        return self._state

    @property
    def retired(self) -> bool:
        return self._state is None

    @property
    def drift(self) -> float:
        """The estimated share of erased records' effect that is left, to the nearest 0.02."""
        return self.kind.published_drift(self.state)

    @refusing(FAULT)
    def scores(self, X: ArrayLike) -> Floats:
        return self.kind.scores({}, self.kind.weights(self.state), self._design(_numbers(X)))

    def predict_proba(self, X: ArrayLike) -> Floats:
        return np.asarray(softmax(self.scores(X), axis=1))

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        return np.asarray(self.scores(X).argmax(axis=1))

    @refusing(FAULT)
    def forget(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Take out records that the module was trained on, each once. A refusal changes nothing."""
        after = self.kind.forget(self.state, self._rows(X, y))
        self._state = None if self.kind.must_retire(after) else after
        if self._state is None:
            for tensor in chain(self.kind.own.module.parameters(), self.kind.own.module.buffers()):
                tensor.zero_()
        return self

    @refusing(FAULT)
    def q1(self, X: ArrayLike, y: ArrayLike) -> Floats:
        """The influence step that forgetting these records would take, however large it is."""
        expected = replace(self.kind, move_budget=math.inf).expect(
            self.state, [self._rows(X, y)], np.zeros(0)
        )
        if not expected.state.classes:
            raise InputError("these are the last records of a class, so forgetting them retires the network")
        return np.asarray(expected.updates[0, :, 0])

    @refusing(FAULT)
    def q2(self, X: ArrayLike, y: ArrayLike, test_X: ArrayLike, test_y: ArrayLike) -> Floats:
        """The change in each test record's loss, to first order, that forgetting these records would make."""
        return self._gradients(test_X, test_y) @ self.q1(X, y)

    @refusing(FAULT)
    def influences(self, X: ArrayLike, y: ArrayLike, test_X: ArrayLike, test_y: ArrayLike) -> Floats:
        """For each record alone, the paper's Q2 on the summed test loss. One solve ranks them all."""
        slope = self._gradients(test_X, test_y).sum(axis=0, keepdims=True)
        direction = apply_power(self.state.arrays, self.kind.l2, -1, slope)[0]
        rows = self._rows(X, y)
        return self.kind.own.slopes(
            self.state.arrays["theta"], direction, rows.features[:, :-1], rows.targets(self._classes)
        )

    def module(self) -> nn.Module:
        """A float64 module on the CPU with the present weights, in evaluation mode. Frozen ones stay so."""
        function, theta = self.kind.own, self.state.arrays["theta"]
        module, named = copy.deepcopy(function.module), function.unflatten(function.tensor(theta))
        for name, value in named.items():
            module.get_parameter(name).copy_(value).requires_grad_()
        return module.cpu()

    def _gradients(self, X: ArrayLike, y: ArrayLike) -> Floats:
        rows, theta = self._rows(X, y), self.state.arrays["theta"]
        pairs = zip(rows.features[:, None, :-1], rows.targets(self._classes)[:, None], strict=True)
        return np.stack([self.kind.own.loss_and_gradient(theta, *pair)[1] for pair in pairs])

    def _rows(self, X: ArrayLike, y: ArrayLike) -> Rows:
        features = self._design(_numbers(X))
        return Rows(features, self._labels(y, len(features)))

    def _design(self, inputs: NDArray[Any]) -> Floats:
        if inputs.shape[1:] != self.kind.own.input_shape:
            raise InputError(f"a record must have shape {self.kind.own.input_shape}, not {inputs.shape[1:]}")
        if self.kind.own.takes_ids and (inputs % 1).any():
            raise InputError("this module takes ids, so a record must be whole numbers")
        return np.hstack([inputs.reshape(len(inputs), -1), np.ones((len(inputs), 1))])

    def _labels(self, y: ArrayLike, count: int) -> NDArray[np.str_]:
        labels = _array(y)
        if labels.shape != (count,) or not np.isin(labels, np.arange(len(self._classes))).all():
            message = f"each of the {count:,} records needs a label from 0 to {len(self._classes) - 1}"
            raise InputError(message, Reason.RECORDS_MISMATCH)
        return labels.astype(np.int64).astype(np.str_)


def _array(values: ArrayLike) -> NDArray[Any]:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    tensor = values.detach().cpu().to_dense()
    # numpy has no bfloat16 or float8, and float32 holds them exactly.
    return np.asarray(tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor)


def _numbers(X: ArrayLike) -> NDArray[Any]:
    inputs = _array(X)
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2 or not inputs.size or not np.isfinite(inputs).all():
        raise InputError("the records must be a batch of one or more arrays of finite numbers")
    return inputs


def _loaded(module: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    loaded = copy.deepcopy(module).double()
    try:
        loaded.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"the weights do not fit the module: {' '.join(str(error).split())}") from None
    return loaded
