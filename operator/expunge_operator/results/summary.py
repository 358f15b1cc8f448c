"""A run's result in plain words."""

import shlex
from collections import Counter
from pathlib import Path

from rich.console import Console

from expunge.models.imports import is_import_path
from expunge_operator.output import line, table
from expunge_operator.results import Json

SHOWN_REQUESTS = 12
SHOWN_RECALLS = 5

# The keys of a model's `metrics`, with their headings and formats.
METRICS = {
    "accuracy": ("Accuracy", ".1%"),
    "auc": ("AUC", ".3f"),
    "log_loss": ("Log loss", ".3f"),
    "r2": ("R²", ".3f"),
    "purity": ("Purity", ".3f"),
}

MEANINGS = {
    "exact": "the model is what training without the person would have given",
    "partial": "exact for the sums; the given centres or start keep whatever they learnt from the person",
    "private": "exact for the sums; the rest was learnt with differential privacy, "
    "whose ε is relative to the public schema and the list of classes",
    "approximate": "the influence update was applied, and a share remains that can only be estimated",
    "verified": "the auditor worked out the change itself, and the model matches",
    "retrained": "the model was trained again without the person, and another party repeated the training",
    "attested": "the auditor checked the change, and took on trust the noise or the given input "
    "that the rest of the model comes from",
    "step-applied": "the auditor checked that the network took one influence step, "
    "which does not show how much of the person is left",
    "inconclusive": "the person's effect on the weights was too small to measure; the curvature matches",
    "retired": "the model was destroyed instead, and no longer answers",
    "not-in-model": "the person was never in this model",
    "not-covered": "nothing was taken out of this model, and it is built on weights, centres, a start "
    "or public records that may come from the person",
    "failed": "the evidence does not match, so there is no certificate",
}
# The same words, where they are said of a correction.
CORRECTION_MEANINGS = MEANINGS | {
    "exact": "the model is what training on the corrected records would have given",
    "partial": "exact for the sums; the given centres or start keep what they learnt from the old records",
    "verified": "the auditor worked out the model without the old records, and it matches",
    "retrained": "the model was trained again without the old records, and another party repeated that",
    "inconclusive": "the correction's effect on the weights was too small to measure; the curvature matches",
    "not-covered": "the person is not in this model, but it is built on weights, centres, a start "
    "or public records that may come from the old records",
}


def summarise(out: Console, result: Json, folder: Path) -> None:
    models, requests = result["models"], result["requests"]
    table(out, ("Model", "Held by", "Guarantee", "Audit", "Before", "After"), map(_model_row, models))
    if models:
        metrics = " or ".join(sorted({model["metric"] for model in models}))
        line(out, f"Before and after erasure: {metrics} on people who were not trained on.")
    for model in (model for model in models if model["reason"] and model["state"] != "retired"):
        line(out, f"{model['name']} is {model['state']}: {model['reason'].rstrip('.')}.")
    _show_metrics(out, [model for model in models if model.get("metrics")])
    if exposed := [f"{model['name']}: {model['exposure']}." for model in models if model.get("exposure")]:
        line(out, "\n  ".join(["\nWhat masks do not hide from the lead of a training:", *exposed]))
    _show_requests(out, "Request", requests, models, MEANINGS)
    _show_requests(out, "Correction", corrections := result.get("corrections", []), [], CORRECTION_MEANINGS)
    if result["log_alarm"]:
        line(out, f"\nAlarm: {result['log_alarm']}.")
    if certificate := next(
        (request["certificate"] for request in requests + corrections if request["certificate"]), None
    ):
        line(out, "\nAnyone can check a certificate, with no service running:")
        command = ["expunge", "verify", str(folder / certificate), "--trust", str(folder / "auditor.pub")]
        line(out, f"  {shlex.join(command)}")


def _show_requests(
    out: Console, title: str, requests: list[Json], models: list[Json], meanings: dict[str, str]
) -> None:
    """Those that are not certified come first. Each verdict, and each model's guarantee, is explained."""
    if not requests:
        return
    shown = sorted(requests, key=lambda request: request["state"] in ("erased", "rectified"))[:SHOWN_REQUESTS]
    table(out, ("Subject", title, "Audits"), (_request_row(r) for r in requests if r in shown))
    counts = Counter(request["state"] for request in requests)
    line(out, f"\n{title}s: {', '.join(f'{count:,} {state}' for state, count in counts.most_common())}.")
    for request in (request for request in shown if request["reason"]):
        line(out, f"  Subject {request['subject']}, {request['state']}: {request['reason'].rstrip('.')}.")
    words = {m["guarantee"] for m in models} | {v["verdict"] for r in requests for v in r["verdicts"]}
    line(out)
    for word in (word for word in meanings if word in words):
        line(out, f"  {word}: {meanings[word]}")


def _show_metrics(out: Console, models: list[Json]) -> None:
    if not models:
        return
    keys = [key for key in METRICS if any(model["metrics"].get(key) is not None for model in models)]
    rows = ([model["name"], *(_beside_baseline(model["metrics"], key) for key in keys)] for model in models)
    table(out, ("Now", *(METRICS[key][0] for key in keys)), rows)
    line(out, "In brackets, the baseline: the best that one answer for everyone can do.")
    for model in models:
        if recalls := sorted(model["metrics"].get("recall", {}).items(), key=lambda each: each[1]):
            shown = ", ".join(f"{recall:.0%} of {label}" for label, recall in recalls[:SHOWN_RECALLS])
            more = f", and no less of {len(recalls) - SHOWN_RECALLS:,} more" * (len(recalls) > SHOWN_RECALLS)
            line(out, f"Recall: {model['name']} finds {shown}{more}.")
    if any(model["metrics"]["noisy"] for model in models):
        line(out, "Every figure has noise, so as not to show the label of a held-out person who has left.")
    for model in models:
        for warning in model["warnings"]:
            line(out, f"Warning: {model['name']} {warning}.")


def _beside_baseline(metrics: Json, key: str) -> str:
    value, baseline, form = metrics.get(key), metrics["baseline"].get(key), METRICS[key][1]
    return "-" if value is None else f"{value:{form}}" + ("" if baseline is None else f" ({baseline:{form}})")


def _model_row(model: Json) -> list[str]:
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}" if model["metric"] == "accuracy" else f"{value:.3f}"

    what = f"{model['relation']} of {model['source']}" if model["source"] else model["kind"]
    after = figure(model["accuracy_after"]) if model["state"] == "serving" else model["state"]
    name = model["name"] + f" ({what})" * (not is_import_path(what) or what != model["name"])
    return [
        name,
        model["processor"],
        model["guarantee"],
        model["audit"].upper(),
        figure(model["accuracy_before"]),
        after,
    ]


def _request_row(request: Json) -> list[str]:
    audits = "\n".join(f"{v['model']} at {v['processor']}: {v['verdict']}" for v in request["verdicts"])
    return [request["subject"], request["state"] + ", overdue" * request["overdue"], audits or "-"]
