"""Choosing the models and the numbers of erasures, and running a trial of each model under each seed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from expunge.data.tables import Table
from expunge.errors import ExpungeError, InputError
from expunge.features.schema import Schema
from expunge.models import capabilities, imports
from expunge.models.catalogue import kind_named, setting_names
from expunge.models.imported import Imported
from expunge.models.kind import Kind
from expunge_operator.inputs.draws import draw_parts
from expunge_operator.inputs.models import populate
from expunge_operator.inputs.population import read_population
from expunge_operator.plan import DataPlan, ModelPlan, Plan
from expunge_sim.comparison.results import Result, Status
from expunge_sim.comparison.trial import Trial, randomness
from expunge_sim.served import Ordered

CLASSIFIERS = ("exact", "logistic", "naive-bayes", "sklearn.ensemble:HistGradientBoostingClassifier")
REGRESSIONS = ("ridge", "sklearn.ensemble:HistGradientBoostingRegressor")
ERASURES = (1, 10, 100)
# The share of subjects whose records stand in for public ones, for a kind that needs those.
PUBLIC_SHARE = 0.1
_LONGEST_NOTE = 600
# The capabilities that bear on whom a schema may be drafted from.
_NEEDS = (capabilities.SpendsPrivacy, capabilities.LearnsFromReports, capabilities.LearnsFromPublic)


@dataclass(frozen=True)
class Contender:
    """A kind with its settings. `title` is what the results call it."""

    title: str
    plan: ModelPlan
    kind: Kind


def contenders(models: Sequence[str], shared: Mapping[str, str]) -> list[Contender]:
    """From texts such as "exact l2=5". A `shared` setting goes to each kind that has it, and no other value.

    Raises `InputError` for a kind or a setting that does not exist, before anything is trained.
    """
    found, unused = dict[str, Contender](), set(shared)
    for text in models:
        name, *words = text.split() or [""]
        if "=" in name or not all("=" in word for word in words):
            raise InputError(
                f'--model takes a kind and then any settings, in quotes: "exact l2=5", not {text!r}'
            )
        if imports.is_import_path(name):
            imports.allow([name], imports.folders_with([name], [Path.cwd()]))
        taken = {key: value for key, value in shared.items() if _has_setting(name, key, value)}
        settings, unused = taken | dict(word.split("=", 1) for word in words), unused - taken.keys()
        kind, title = kind_named(name, settings), " ".join([name, *map("=".join, settings.items())])
        plan = ModelPlan.parse({"name": "model", "kind": name, "settings": settings}, f"--model {name}")
        found[title] = Contender(title, plan, kind)
    for key in sorted(unused):
        raise InputError(f"none of these models takes {key}={shared[key]}")
    return list(found.values())


def _has_setting(name: str, key: str, value: str) -> bool:
    plain = kind_named(name, {})
    if isinstance(plain, Imported):
        with suppress(InputError):
            kind_named(name, {key: value})
            return True
    return key in setting_names(type(plain))


def erasure_counts(scenario: Plan, table: Table, asked: Sequence[int]) -> list[int]:
    """Rising. By default, those of `ERASURES` that leave at least half of the subjects.

    Raises `InputError` if the table has too few subjects, or nobody in it can be held out.
    """
    if table.labels == table.subjects:
        raise InputError("the label says who a subject is, so nobody can be held out to measure a model on")
    parts = draw_parts(scenario, list(table.rows_by_subject()), None, hold_out=True)
    if not (parts.held_out and (most := len(parts.others) // 2)):
        raise InputError(f"{table.name} has too few subjects to hold some out, and to erase others")
    if max(asked, default=0) > most:
        raise InputError(f"--erasures can be at most {most:,}, which is half of those who are trained on")
    return sorted(set(asked) or {count for count in ERASURES if count <= most})


def compare(
    scenario: Plan, table: Table, models: Sequence[Contender], seeds: int, counts: Sequence[int]
) -> Iterator[list[Result]]:
    """Each trial's results. Under one seed, every model holds out and erases the same subjects.

    Raises `InputError` for data that no kind could take.
    """
    for seed in range(scenario.seed, scenario.seed + seeds):
        with randomness(seed, "draft"):
            schemas = {
                (False,) * len(_NEEDS): read_population(
                    scenario.model_copy(update={"seed": seed}), table
                ).schema
            }
        for model in models:
            template, results = Result(model=model.title, seed=seed, erasures=0), list[Result]()
            try:
                for result in _trial(scenario, table, model, template, counts, schemas).results():
                    results.append(result)
            except Exception as error:
                # A kind may be anyone's code, and its failure must not cost the others their figures.
                why = error.message if isinstance(error, ExpungeError) else f"{type(error).__name__}: {error}"
                refused = replace(template, status=Status.REFUSED, note=why[:_LONGEST_NOTE])
                results += [replace(refused, erasures=count) for count in counts[len(results) :]]
            yield results


def _trial(
    scenario: Plan,
    table: Table,
    model: Contender,
    template: Result,
    counts: Sequence[int],
    schemas: dict[tuple[bool, ...], Schema],
) -> Trial:
    """Kinds share a schema, unless they differ in what that may be drafted from."""
    kind, data = model.kind, scenario.data
    if isinstance(kind, capabilities.LearnsFromPublic) and not (data.public or data.public_share):
        data = data.model_copy(update={"public_share": PUBLIC_SHARE})
        template = replace(template, note=f"{PUBLIC_SHARE:.0%} of the subjects stand in for public records")
    key = tuple(isinstance(kind, need) for need in _NEEDS)
    changes = {"seed": template.seed, "data": data, "models": (model.plan,)}
    own = scenario.model_copy(update=changes | {"features": schemas.get(key, scenario.features)})
    with randomness(template.seed, "draft"):
        population = populate(own, table)
    schemas[key] = population.schema
    with randomness(template.seed, "order"):
        return Trial(Ordered.of(own, model.plan, population), population, template, counts)


def with_only_data(scenario: Plan) -> Plan:
    """A scenario's data, schema and seed, with a share held out. Raises `InputError` for sites' files."""
    data = scenario.data
    if not (data.path or data.bundled):
        raise InputError("a comparison reads all the records itself, so it takes one data file")
    changes = {"test": None, "late": (), "at_sites": None, "split": "even", "split_column": None}
    data = data.model_copy(update=changes | {"holdout": data.holdout or DataPlan().holdout})
    plan = Plan(data=data, seed=scenario.seed, escrow=True, kind_from_label=True)
    return plan.model_copy(update={"features": scenario.features})
