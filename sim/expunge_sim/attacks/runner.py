"""Attacking, erasing and attacking again, and recording what came of it."""

from collections.abc import Callable, Sequence

from expunge.errors import InputError
from expunge.models.releases import noise_of
from expunge.privacy import noise
from expunge.vocabulary import ModelState
from expunge_operator.results import Json
from expunge_sim.attacks.context import AttackContext
from expunge_sim.attacks.differences import Averaging, Differencing, Identification
from expunge_sim.attacks.experiment import Experiment
from expunge_sim.attacks.inference import AttributeInference, MembershipInference
from expunge_sim.attacks.inversion import Inversion
from expunge_sim.attacks.plan import AttackPlan, Variant
from expunge_sim.attacks.reconstruction import Leftover, Versions
from expunge_sim.attacks.stored import Stored
from expunge_sim.report.pictures import keep_pictures
from expunge_sim.session import RunSession

EXPERIMENTS = {
    each.name: each
    for each in (
        *(MembershipInference, AttributeInference, Inversion, Versions, Leftover),
        *(Differencing, Identification, Averaging, Stored),
    )
}
_VARIANTS = {
    Variant.BEFORE: "before the erasure",
    Variant.AFTER: "after the erasure",
    Variant.RETRAINED: "retrained without them",
    Variant.PRIVATE: "trained privately",
    Variant.PAPERS_Q1: "erased by the paper's Q1",
    Variant.ALONE: "erased alone, by ours",
    Variant.UNDEFENDED: "without the defence",
}


def run_attacks(
    session: RunSession, plan: AttackPlan, subjects: list[str], erase: Callable[[Sequence[str]], None]
) -> None:
    """Attack, call `erase`, and attack again. The findings go into the folder's `attacks` note."""
    client = session.client
    served = [m for m in client.register().models if m.state == ModelState.SERVING and not m.spec.source]
    if not (models := [model for model in served if plan.targets(model.spec.name)]):
        raise InputError("no model that could be attacked is being served")
    # The private models never leave this process, so they may use seeded noise, which is far quicker.
    with noise.drawing_from(noise.Seeded(client.folder.scenario.seed)):
        with session.working("Attacking before the erasure"):
            contexts = [AttackContext(client, model, subjects, plan) for model in models]
            experiments = [EXPERIMENTS[name](c) for name in dict.fromkeys(plan.attacks) for c in contexts]
        if any(name.one_at_a_time for name in plan.attacks):
            for subject in subjects:
                erase([subject])
                for experiment in experiments:
                    experiment.erased(subject)
        else:
            erase(subjects)
        with session.working("Attacking again, and training the models to compare with"):
            for experiment in experiments:
                experiment.conclude()
    findings = [_report(session, experiment, len(subjects)) for experiment in experiments]
    client.folder.write_note("attacks", [*client.folder.read_note("attacks", []), *findings])
    _judge(session, plan, findings)


def _report(session: RunSession, experiment: Experiment, subjects: int) -> Json:
    context = experiment.context
    finding: Json = {
        "attack": experiment.name,
        "model": context.name,
        "subjects": subjects,
        "column": context.plan.column,
        "epsilon": context.plan.epsilon,
        "noise": noise_of(context.kind),
        "comparison": context.comparison,
        "variants": experiment.found,
    }
    session.say(f"The {experiment.name} attack on {context.name}: {experiment.unit}, with its 95% interval.")
    for variant, found in experiment.found.items():
        figure = "{value:.2f} ({low:.2f} to {high:.2f})".format(**found["figure"])
        verdict = "it works" if found["works"] else "not shown to work"
        if found.get("baseline"):
            verdict = "the baseline"
        elif found.get("gone"):
            verdict = f"it shows {found['exposed']} of the {found['gone']} erased"
        session.say(f"  {_VARIANTS[variant]:<25} {figure}, chance {found['chance']:.2f}: {verdict}.")
    if context.comparison and context.comparison["same"]:
        session.say(f"  {context.name} now has the classes and the scores of a model that never saw them.")
    if isinstance(experiment, Inversion):
        until = None if context.plan.show_erased else len(session.client.requests())
        finding["pictures"] = keep_pictures(session.client.folder.path, experiment.pictures(), until)
        finding["show_erased"] = context.plan.show_erased
        if until is not None:
            session.say("  No picture with a trace of the erased is kept. To see those, use --show-erased.")
    return finding


def _judge(session: RunSession, plan: AttackPlan, findings: list[Json]) -> None:
    for outcome in plan.outcomes:
        chosen = [
            f
            for f in findings
            if outcome.attack in (None, f["attack"]) and outcome.model in (None, f["model"])
            if outcome.on in f["variants"]
        ]
        for f in chosen:
            what = f"whether the {f['attack']} attack on {f['model']} ({outcome.on}) works"
            session.expect(what, outcome.works, f["variants"][outcome.on]["works"])
        if not chosen:
            session.expect(f"whether an attack ({outcome.on}) works", outcome.works, "that none was run")
