// What erasing cost each model: accuracy, drift and privacy budget.

section(60, "models", "Models", (facts) => {
  if (!facts.models.length) return null;
  const spenders = facts.models.filter((model) => model.privacy && !model.source && model.state !== "pending");
  const spent = (name) => spenders.reduce((total, model) => total + model.privacy[name], 0);
  const { epsilon, delta } = facts.privacy_budget ?? {};
  return [
    h("h2", "Are the models still useful?"),
    h("p.lede", "Each model is scored before and after the erasures, on people it never learnt from. The baseline is the best that one answer for everyone can do."),
    facts.models.some((model) => model.metrics?.noisy) && h("p.note", "One of those people has left. So that the figures do not show that person's label, they all have noise."),
    h("div.cards", facts.models.map(modelCard)),
    facts.privacy_budget && h("div.panel", h("h3", "Privacy budget"), spenders.length ? [
      gauge("ε spent", spent("epsilon") / epsilon, `${brief(spent("epsilon"))} of ${epsilon}`, "move"),
      delta > 0 && gauge("δ spent", spent("delta") / delta, `${brief(spent("delta"))} of ${delta}`, "move"),
      gaugeScale("0", "the budget"),
      h("p.note", `This is for a person who is in every model trained with noise: ${listing(spenders.map((model) => model.name))}. The smaller ε (epsilon) is, the less anyone's records can matter; δ (delta) allows for a small chance that this fails. An erasure refunds nothing. The figures are the holders' word, are not audited, and are relative to the public schema and the list of classes.`),
    ] : h("p.note", `No model here was trained with noise (differential privacy), so none of each person's budget of ε = ${epsilon} was spent. These models make no promise about the people who are still in them.`)),
  ];
});

const brief = (value) => String(Number(value.toPrecision(3)));
const gauge = (label, value, text, tone) => h("div.gauge", h("span.note", label), meter(value, tone), h("span", text));
const gaugeScale = (least, most) => h("div.gauge.scale", h("span"), axis([[0, least], [1, most]]), h("span"));

function modelCard(model) {
  const figure = (value) => (model.metric === "accuracy" ? percent(value) : value.toFixed(3));
  const score = (label, value, tone) => (value == null ? gauge(label, 0, "–") : gauge(label, value, figure(value), tone));
  const [measured, baseline] = [model.metrics && model.state !== "retired", model.metrics?.baseline];
  const origin = model.source ? `${{ replica: "A copy of", distilled: "Taught by" }[model.relation] ?? "Made from"} ${model.source}` : `Kind: ${model.kind}`;
  const status = model.state === "retired" ? pill(WORDS.verdicts.retired) : model.failure ? pill(WORDS.verdicts.failed, "Failed a check") : model.guarantee && h("span.pill.plain", model.guarantee);
  return h("div.card",
    h("h3", model.name, " ", status),
    h("p.note", `Held by ${model.processor}, for ${model.purpose}. ${origin}.`, model.state === "serving" && ` Version ${count(model.version)}, of ${several(model.subjects, "person", "people")}.`,
      model.generation > 0 && ` Retrained ${several(model.generation, "time")}.`, model.retraining && " A retraining is under way."),
    h("p", model.state === "retired" ? `Why: ${sentence(model.reason)}` : model.failure ? `Why: ${sentence(model.failure)}` : WORDS.guarantees[model.guarantee]),
    model.metric && h("h4", model.metric),
    model.metric && (model.accuracy_before === null && model.accuracy_after === null ? h("p.note", "Not measured.")
      : [score("Before", model.accuracy_before, "plain"), score("After", model.state === "retired" ? null : model.accuracy_after, "move"),
        measured && score("Baseline", baseline.accuracy ?? baseline.purity ?? baseline.r2, "plain"), gaugeScale("0", model.metric === "accuracy" ? "100%" : "1")]),
    measured && metricsOf(model),
    model.drifts && model.drift_budget && driftChart(model));
}

const SHOWN_RECALLS = 6;
const MEASURES = [
  ["auc", "AUC", "AUC is the chance that a person of a class is ranked above one who is not."],
  ["log_loss", "Log loss", "Log loss is how wrong the probabilities are, so lower is better."],
];

function metricsOf({ name, metrics, metrics_before: before, warnings }) {
  const { baseline } = metrics;
  const measures = MEASURES.filter(([key]) => metrics[key] != null);
  const row = ([key, title]) => h("tr", h("th", { scope: "row" }, title), [before, metrics, baseline].map((each) => h("td", each?.[key]?.toFixed(3) ?? "–")));
  const recalls = Object.entries(metrics.recall ?? {}).sort(([, a], [, b]) => a - b).map(([label, value]) => gauge(label, value, percent(value, 0), "move"));
  return [
    measures.length > 0 && [
      h("table.measures", h("thead", h("tr", h("td"), ["Before", "After", "Baseline"].map((text) => h("th", { scope: "col" }, text)))), h("tbody", measures.map(row))),
      h("p.note", measures.map(([, , meaning]) => meaning).join(" ")),
    ],
    recalls.length > 0 && [
      h("h4", "Recall: the share it finds"),
      h("div.recalls", recalls.slice(0, SHOWN_RECALLS), gaugeScale("0", "100%")),
      recalls.length > SHOWN_RECALLS && folded(`recalls-${name}`, several(recalls.length - SHOWN_RECALLS, "more class", "more classes"), h("div.recalls", recalls.slice(SHOWN_RECALLS))),
    ],
    warnings.map((text) => h("p.banner.wait", `${name} ${text}.`)),
  ];
}

function driftChart(model) {
  const [lastVersion, drift] = model.drifts.at(-1);
  const top = 1.15 * largest(model.drifts.map(([, value]) => value), model.drift_budget);
  const y = (value) => 60 - (58 * value) / top;
  const points = [[0, 0], ...model.drifts].filter(([, value], place, all) => value !== all[place - 1]?.[1] || value !== all[place + 1]?.[1])
    .map(([version, value]) => `${(300 * version) / (lastVersion || 1)},${y(value)}`);
  return [
    h("h4", "Drift"),
    svg("svg.drift", { viewBox: "0 0 300 62", preserveAspectRatio: "none", role: "img", "aria-label": `Drift over ${several(lastVersion, "version")}` },
      svg("path.limit", { d: `M0,${y(model.drift_budget)} H300` }), svg("polyline", { points: points.join(" ") })),
    h("p.note", `An estimate of the trace left behind, version by version. It was last ${drift}. At ${model.drift_budget}, the dashed line, the model is retrained if it can be, and otherwise destroyed.`),
  ];
}
