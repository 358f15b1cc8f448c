"""Attacking, erasing and attacking again, and recording what came of it."""

from collections.abc import Callable, Sequence

from expunge.errors import InputError
from expunge.privacy import noise
from expunge.vocabulary import ModelState
from expunge_operator.results import Json
from expunge_sim.attacks.inference import Attribute, Membership
from expunge_sim.attacks.inversion import Inversion
from expunge_sim.attacks.plan import AttackPlan, Method, Variant
from expunge_sim.attacks.reconstruction import Leftover, Versions
from expunge_sim.attacks.scene import Scene
from expunge_sim.attacks.trial import Trial
from expunge_sim.report.pictures import keep_pictures
from expunge_sim.stage import Stage

TRIALS: dict[Method, Callable[[Scene], Trial]] = {
    Method.MEMBERSHIP: Membership,
    Method.ATTRIBUTE: Attribute,
    Method.INVERSION: Inversion,
    Method.VERSIONS: Versions,
    Method.LEFTOVER: Leftover,
}
_FIGURES = {
    Method.MEMBERSHIP: "AUC",
    Method.ATTRIBUTE: "share guessed right",
    Method.INVERSION: "share of classes identified",
    Method.VERSIONS: "share singled out",
    Method.LEFTOVER: "share singled out",
}
_VARIANTS = {
    Variant.BEFORE: "before the erasure",
    Variant.AFTER: "after the erasure",
    Variant.RETRAINED: "retrained without them",
    Variant.PRIVATE: "trained with noise",
    Variant.PAPERS_Q1: "erased by the paper's Q1",
    Variant.ALONE: "erased alone, by ours",
}


def stage_attack(
    stage: Stage, plan: AttackPlan, subjects: list[str], erase: Callable[[Sequence[str]], None]
) -> None:
    # The private models never leave this process, so they may use seeded noise, which is far quicker.
    with noise.drawing_from(noise.Seeded(stage.client.folder.scenario.seed)):
        trials = _run(stage, plan, subjects, erase)
    findings = [_record(stage, method, trial, len(subjects)) for method, trial in trials]
    stage.client.folder.write_note("attacks", [*stage.client.folder.read_note("attacks", []), *findings])
    _judge(stage, plan, findings)


def _run(
    stage: Stage, plan: AttackPlan, subjects: list[str], erase: Callable[[Sequence[str]], None]
) -> list[tuple[Method, Trial]]:
    client = stage.client
    served = [m for m in client.register().models if m.state == ModelState.SERVING and not m.spec.source]
    with stage.working("Attacking before the erasure"):
        scenes = [Scene(client, model, subjects, plan) for model in served if plan.targets(model.spec.name)]
        trials = [
            (method, TRIALS[method](scene)) for method in dict.fromkeys(plan.attacks) for scene in scenes
        ]
        if not trials:
            raise InputError("no model that could be attacked is being served")
        for _, trial in trials:
            trial.begin()
    if any(method.rebuilds for method in plan.attacks):
        for subject in subjects:
            erase([subject])
            for _, trial in trials:
                trial.erased(subject)
    else:
        erase(subjects)
    with stage.working("Attacking again, and training the models to compare with"):
        for _, trial in trials:
            trial.conclude()
    return trials


def _record(stage: Stage, method: Method, trial: Trial, subjects: int) -> Json:
    scene = trial.scene
    finding: Json = {
        "attack": method,
        "model": scene.name,
        "subjects": subjects,
        "column": scene.plan.column,
        "epsilon": scene.plan.epsilon,
        "comparison": scene.comparison,
        "variants": trial.found,
    }
    stage.say(f"The {method} attack on {scene.name}: {_FIGURES[method]}, with its 95% interval.")
    for variant, found in trial.found.items():
        figure = "{value:.2f} ({low:.2f} to {high:.2f})".format(**found["figure"])
        verdict = "it works" if found["works"] else "not shown to work"
        if found.get("gone"):
            verdict = f"it shows {found['exposed']} of the {found['gone']} erased"
        stage.say(f"  {_VARIANTS[variant]:<25} {figure}, chance {found['chance']:.2f}: {verdict}.")
    if scene.comparison and scene.comparison["same"]:
        stage.say(f"  {scene.name} now has the classes and the scores of a model that never saw them.")
    if isinstance(trial, Inversion):
        client = stage.client
        until = None if scene.plan.show_erased else len(client.requests())
        finding["pictures"] = keep_pictures(client.folder.path, trial.pictures(), until)
        finding["show_erased"] = scene.plan.show_erased
        if until is not None:
            stage.say("  No picture with a trace of the erased is kept. To see those too, use --show-erased.")
    return finding


def _judge(stage: Stage, plan: AttackPlan, findings: list[Json]) -> None:
    for outcome in plan.outcomes:
        found = {
            f"whether the {f['attack']} attack on {f['model']} ({outcome.on}) works": f["variants"][
                outcome.on
            ]["works"]
            for f in findings
            if outcome.attack in (None, f["attack"]) and outcome.model in (None, f["model"])
            if outcome.on in f["variants"]
        }
        for what, works in (
            found or {f"whether an attack ({outcome.on}) works": "that none was run"}
        ).items():
            stage.expect(what, outcome.works, works)
