"""A test of any kind of model: each capability that it declares is compared with real retraining."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from expunge.arrays import Arrays, Floats
from expunge.errors import InputError
from expunge.features.layout import Block, Layout, Shape, design
from expunge.features.schema import Schema
from expunge.features.text import TextColumn
from expunge.models import capabilities as can
from expunge.models.catalogue import check_declarations, setting_names
from expunge.models.kind import Kind, Rows, State
from expunge.models.releases import AddsNoise, NeverChanges, Noisy, ScalesToLabels
from expunge.models.seal_sums import PROBES, SCORES, AnswersProbes, Converges
from expunge.models.training import add_up, train

LAYOUT = Layout((Block(Shape.CHOICE, 3), Block(Shape.SCALE, 4), Block(Shape.DENSE, 5)))


class ContractError(AssertionError):
    """A kind does not do what it declares."""


def check_kind(kind: Kind, rows: Rows | None = None, given: Arrays | None = None) -> None:
    """Raises `ContractError` at the first rule that the kind breaks. It cannot prove a claimed ε.

    By default it trains on 120 random records of `LAYOUT`, with labels that are numbers. Your own `rows`
    need at least 40 subjects of one row each, and you then pass all that `start` needs as `given`.
    """
    try:
        check_declarations(type(kind), kind.name)
    except TypeError as error:
        raise ContractError(str(error)) from None
    if rows is None:
        encoded = LAYOUT.synthesise(120, rng := np.random.default_rng(0))
        # The first two records are a whole class, whose name sorts between the others.
        rows = Rows(design(encoded), np.array(["2", "2", *rng.choice(["-1.25", "3", "7"], 118)]))
        public = kind.given_from(encoded) if isinstance(kind, can.LearnsFromPublic) else {}
        given = can.given_for(kind, LAYOUT) | public | (given or {})
    checks = _Checks(kind, rows, given or {})
    checks.training()
    checks.inputs()
    checks.given_arrays()
    checks.forgetting()
    for joining in (False, True) if isinstance(kind, can.Joinable) else (False,):
        checks.expectation(joining=joining)
    if isinstance(kind, can.Drifts):
        checks.drift(kind)
    if isinstance(kind, AnswersProbes):
        checks.probes(kind)
    if isinstance(kind, can.Rankable):
        checks.ranking(kind)
    if isinstance(kind, Noisy):
        checks.releases(kind)
    if isinstance(kind, AddsNoise):
        checks.noise_term(kind)
    if isinstance(kind, NeverChanges):
        checks.never_changes()


@dataclass
class _Checks:
    kind: Kind
    rows: Rows
    given: Arrays

    @cached_property
    def state(self) -> State:
        return self.trained(self.given)

    def part(self, chosen: Iterable[int]) -> Rows:
        return self.rows.take(np.fromiter(chosen, np.int64))

    def trained(self, given: Arrays, without: Iterable[int] = (), cuts: tuple[int, ...] = ()) -> State:
        kind, kept = self.kind, np.setdiff1d(np.arange(len(self.rows.labels)), list(without))
        classes = kind.classes_of(self.rows.labels[kept].tolist())
        sites = [self.part(site) for site in np.split(kept, cuts)]

        def collect(sent: Arrays) -> Arrays:
            return add_up(kind.summarise(site, classes, sent) for site in sites)

        return train(kind, self.rows.features.shape[1], classes, given, collect)

    def retrained(self, without: Iterable[int]) -> State:
        """Only what was learnt with noise is kept, since no two trainings would agree on it."""
        learnt = self.kind.attested(self.state) if isinstance(self.kind, can.LearnsWithNoise) else {}
        return self.trained(self.given | learnt, without)

    def scores(self, state: State, count: int | None = None) -> Floats:
        return self.kind.scores(self.kind.frozen(state), self.kind.weights(state), self.rows.features[:count])

    def same(self, one: State, other: State) -> bool:
        """Bit for bit. For a kind that drifts: up to rounding, and without the random displacement."""
        if one.classes != other.classes or one.arrays.keys() != other.arrays.keys():
            return False
        pairs = {name: (array, other.arrays[name]) for name, array in one.arrays.items()}
        if isinstance(self.kind, can.Drifts):
            return all(_close(*pair) for name, pair in pairs.items() if name != self.kind.displacement)
        return all((a.shape, a.tobytes()) == (b.shape, b.tobytes()) for a, b in pairs.values())

    def training(self) -> None:
        kind, state = self.kind, self.state
        usable = all(a.dtype == np.float64 and np.isfinite(a).all() for a in state.arrays.values())
        _require(usable, "a state must hold only finite float64 arrays")
        rebuilt = self.trained(can.attested_of(kind, state) | self.given, cuts=(0, 1, 30))
        _require(self.same(rebuilt, state), "training again, over several sites, must give the same state")
        counted = kind.record_count(state)
        _require(counted in (None, len(self.rows.labels)), "record_count must be the number of records")
        scores = self.scores(state)
        _require(scores.shape == (len(self.rows.labels), len(state.classes)), "scores need a column a class")
        _require(_close(scores[:1], self.scores(state, 1)), "a record's scores must not depend on its batch")
        if kind.linear:
            _require(_close(scores, self.rows.features @ kind.weights(state)), "linear scores must be φᵀW")
        losses = kind.loss(scores, kind.targets(self.rows, state.classes))
        _require(losses.shape == (len(kind.predictions(state.classes, scores)),), "loss needs an entry a row")
        if isinstance(kind, can.LearnsWithNoise):
            _require(not self.same(self.trained(self.given), state), "each training must draw new noise")

    def inputs(self) -> None:
        kind, rows = self.kind, self.part([5])
        if isinstance(kind, can.ReadsSchema):
            chosen = kind.settings_for(Schema(columns=(TextColumn(name="text"),)))
            _require(chosen.keys() <= set(setting_names(type(kind))), "settings_for must name only settings")
        for capability, wrong, what in (
            (can.Regresses, replace(rows, labels=np.array(["word"])), "a label that is no number"),
            (can.LearnsFromReports, replace(rows, features=np.ones_like(rows.features)), "what is no report"),
        ):
            if isinstance(kind, capability):
                with suppress(InputError):
                    kind.summarise(wrong, kind.classes_of(wrong.labels.tolist()), kind.frozen(self.state))
                    raise ContractError(f"summarise must refuse {what}")

    def given_arrays(self) -> None:
        kind, known = self.kind, self.given.keys() | can.attested_of(self.kind, self.state).keys()
        for name in kind.frozen(self.state).keys() - known:
            with suppress(InputError):
                other = self.trained(self.given | {name: self.state.arrays[name] + 0.25})
                noticed = can.shows_adoption(kind, other, self.rows.features.shape[1])
                _require(noticed or self.same(other, self.state), f"{name} can be given, so it is adoptable")

    def forgetting(self) -> None:
        kind, state = self.kind, self.state
        copy = State(state.classes, {name: array.copy() for name, array in state.arrays.items()})
        after, retrained = can.changed(kind, state, self.part([5, 6, 7])), self.retrained([5, 6, 7])
        _require(self.same(state, copy), "forget must leave the given state as it was")
        _require(not kind.must_retire(after), "forgetting three records must not retire the model")
        _require(kind.must_retire(can.changed(kind, state, self.rows)), "a model of nobody must be retired")
        if isinstance(kind, can.Drifts):
            left, whole = (np.linalg.norm(self.scores(s) - self.scores(retrained)) for s in (after, state))
            _require(left < whole / 2, "forget must move the scores most of the way to retraining's")
            names = kind.exact_arrays & state.arrays.keys()
            exact = all(np.array_equal(after.arrays[name], retrained.arrays[name]) for name in names)
            _require(exact, "forget must leave the exact_arrays as retraining does")
            return
        _require(self.same(after, retrained), "forget must give what retraining gives")
        first_class = np.flatnonzero(self.rows.labels == self.rows.labels[0]).tolist()
        for leaving in ([7, 5, 6], first_class):
            after = state
            for row in leaving:
                after = can.changed(kind, after, self.part([row]))
            if not kind.must_retire(after):
                retrained = self.retrained(leaving)
                _require(self.same(after, retrained), "forgetting one at a time must equal retraining")
                if isinstance(kind, can.Joinable):
                    joined = kind.join(retrained, self.part(leaving))
                    _require(self.same(joined, state), "join must give what retraining gives")

    def expectation(self, *, joining: bool) -> None:
        kind, subjects, rows = self.kind, [self.part([5, 6]), self.part([7])], self.part([5, 6, 7])
        before = self.retrained([5, 6, 7]) if joining else self.state
        after, scores = can.changed(kind, before, rows, joining=joining), self.scores(before)
        for audit in kind.audits if isinstance(kind, can.Drifts | can.Q2Auditable) else ():
            shown = can.shown_under(audit, kind, before)
            change = can.require(kind, can.Forgets).expect(shown, subjects, scores[5:8], joining=joining)
            old = kind.weights(before)
            moved = change.moves(old), kind.weights(after) - old @ change.carry
            right = self.same(change.state, can.shown_under(audit, kind, after)) and _close(*moved)
            _require(right and len(change.updates) == 2, f"expect must give the real change under {audit}")
        if isinstance(kind, can.Q2Auditable):
            linear = kind.lift(kind.frozen(before), self.rows.features) @ kind.weights(before)
            _require(_close(linear, scores), "under q2 the scores must be lift(features) @ weights")
            with suppress(KeyError):
                weights = kind.weights(can.shown_under("q2", kind, before))
                _require(not _close(weights, kind.weights(before)), "the parameters must hide the weights")

    def probes(self, kind: AnswersProbes) -> None:
        state, sites, sent = (
            self.state,
            [self.part(range(30)), self.part(range(30, len(self.rows.labels)))],
            [],
        )

        def collect(broadcast: Arrays) -> Arrays:
            sent.append(broadcast)
            return kind.summarise(self.rows, state.classes, broadcast)

        train(
            kind,
            self.rows.features.shape[1],
            state.classes,
            can.attested_of(kind, state) | self.given,
            collect,
        )
        last = kind.last_point(sent[-1]) if isinstance(kind, Converges) else sent[-1]
        lifted = kind.lift(kind.frozen(state), self.rows.features[:PROBES])
        directions = kind.probe_directions(can.shown_under("q2", kind, state), lifted)
        total = add_up(
            kind.probe_sums(kind.summarise(site, state.classes, last), last, directions, 2) for site in sites
        )
        _require(
            _close(total[SCORES], self.scores(state, PROBES)), "probe_sums must add up to the probes' scores"
        )
        _require(kind.parameters.isdisjoint(total), "probe_sums must leave the parameters out")

    def drift(self, kind: can.Drifts) -> None:
        _require(kind.starts_with_noise(self.state), "the displacement must start as noise of ANCHOR_NOISE")
        strict = replace(kind, drift_budget=1e-3)
        _require(
            strict.must_retire(strict.forget(self.state, self.part(range(5, 35)))), "erasures must add drift"
        )

    def ranking(self, kind: can.Rankable) -> None:
        def loss(state: State) -> float:
            return float(kind.loss(self.scores(state), kind.targets(self.rows, state.classes))[20:].sum())

        weights, examples = kind.weights(self.state), self.part(range(20, len(self.rows.labels)))
        gradient = kind.loss_gradient(self.state.classes, weights, examples)
        estimate = kind.loss_change(self.state, self.state.classes, weights, gradient)
        pairs = np.array(
            [(estimate(self.part([i])), loss(self.retrained([i])) - loss(self.state)) for i in range(5, 15)]
        )
        _require(np.corrcoef(pairs.T)[0, 1] > 0.8, "loss_change must follow the change that retraining makes")

    def releases(self, kind: Noisy) -> None:
        if isinstance(kind, ScalesToLabels):
            drafted = kind.settings_from(self.rows.labels)
            _require(drafted.keys() <= kind.drafted, "settings_from must name only drafted settings")
        _require(kind.draw_size(State((), {}), None) >= 0, "a first version must have a draw_size")
        for state in (self.state, can.changed(kind, self.state, self.part([5]))):
            weights, draws = kind.weights(state), self.draws(kind, state)
            _require(
                np.array_equal(kind.release(state, 0 * draws), weights), "zero draws must give the weights"
            )
            release = kind.release(state, draws)
            served = kind.scores(kind.frozen(state), release, self.rows.features)
            _require(release.shape == weights.shape and np.isfinite(served).all(), "a release must be finite")
            _require(not _close(release, weights), "draws must change the weights")
            both = kind.weights_and_release(state, draws)
            _require(_close(both[0], weights) and _close(both[1], release), "a release must be repeatable")
            rounded = State(state.classes, {name: a * (1 + 2e-16) for name, a in state.arrays.items()})
            same = not isinstance(kind, can.Drifts) or _close(kind.release(rounded, draws), release)
            _require(same, "rounding in the state must not change a release")

    def noise_term(self, kind: AddsNoise) -> None:
        state, draws = self.state, self.draws(kind, self.state)
        term, other = kind.noise_term(state, draws), kind.noise_term(state, draws[::-1])
        _require(
            _close(kind.release(state, draws), kind.weights(state) + term), "a release must add noise_term"
        )
        linear = _close(kind.noise_term(state, 2 * draws - draws[::-1]), 2 * term - other)
        _require(linear, "noise_term must be linear in the draws")
        for audit in kind.audits:
            shown, same = can.shown_under(audit, kind, state), False
            with suppress(KeyError):
                same = kind.draw_count(shown) == len(draws) and _close(kind.noise_term(shown, draws), term)
            _require(same, "draw_count and noise_term must not read the parameters")

    def draws(self, kind: Noisy, state: State) -> Floats:
        return np.random.default_rng(0).standard_normal(kind.draw_count(state))

    def never_changes(self) -> None:
        after = can.changed(self.kind, self.state, self.part([5, 6, 7]))
        same = np.array_equal(self.kind.weights(after), self.kind.weights(self.state))
        _require(same, "no erasure may change the weights of a kind that never changes")


def _close(one: Floats, other: Floats) -> bool:
    return one.shape == other.shape and bool(np.linalg.norm(one - other) <= 1e-8 * np.linalg.norm(other))


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ContractError(rule)
