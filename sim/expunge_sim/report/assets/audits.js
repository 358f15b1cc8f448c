// Each audit's relative error against the tolerance, with honest and dishonest parties side by side.

const DECADES = { least: -16, most: 3 };

section(30, "audits", "Audits", (facts) => {
  const cheats = new Map(facts.parties.filter((party) => party.cheat).map((party) => [party.name, party]));
  const checks = facts.changes.filter((change) => !["retire", "restore"].includes(change.action) && facts.models.some((model) => model.name === change.model)).flatMap((change) => (
    change.audits.flatMap(([, all]) => all.map(([verdict, error]) => ({ model: change.model, verdict, error })))));
  const refused = facts.models.filter((model) => model.seal && !model.seal.passed);
  if (!checks.length && !refused.length) return null;
  const byModel = grouped(checks, (check) => check.model);
  const cheated = (model) => cheats.has(model.processor) || facts.changes.some((change) => change.model === model.name
    && change.orders.some(([, path]) => path.some((name) => cheats.has(name))));
  const audited = facts.models.filter((model) => byModel.has(model.name) || refused.includes(model));
  const sides = grouped(audited, (model) => cheats.size > 0 && cheated(model));
  const panel = (title, note, models) => models && h("div.panel", h("h3", title), h("p.note", note),
    models.map((model) => auditRow(facts, model, byModel.get(model.name) ?? [])), errorAxis(facts));
  const script = [...cheats.values()].map((party) => `${party.name} (“${spoken(party.cheat)}”${party.cheat_after ? `, after ${several(party.cheat_after, "honest erasure")}` : ""})`);
  return [
    h("h2", "How close was each erasure?"),
    h("p.lede", `The auditor knows how far a model must move to forget someone. The error is how far the real move missed, as a share of that. Honest work misses only by rounding, and doing nothing misses by 100%. The limit is ${errorOf(facts.tolerance)}.`),
    h("div.pair",
      panel("Honest parties", "The scenario let these follow the rules.", sides.get(false)),
      panel("Parties told to cheat", `Unknown to the auditor: ${listing(script)}.`, sides.get(true))),
    legend(["dot.good", "Matched"], ["cross", "Failed"], checks.some((check) => check.error === null) && ["dot.hollow.plain", "No figure"], ["limit", "Over the limit"]),
    cheats.size > 0 && !sides.has(true) && h("p.note", `Told to cheat in another way: ${listing(script)}.`),
  ];
});

const errorPlace = (error) => (Math.max(DECADES.least + 0.4, Math.min(DECADES.most - 0.4, Math.log10(error))) - DECADES.least) / (DECADES.most - DECADES.least);

function auditRow(facts, model, checks) {
  const measured = checks.filter((check) => check.error !== null);
  // A holder that is caught later may have shown the auditor what it did not serve.
  const lapse = facts.faults.findLast((fault) => fault.event === "lapse" && fault.model === model.name);
  const passed = lapse && (model.failure || model.state === "retired") ? "plain" : "good";
  // Audits that would land on the same spot share a mark, which grows with their number.
  const spots = grouped(measured, (check) => `${check.verdict} ${Math.round(errorPlace(check.error) * 150)}`);
  const marks = [...spots.values()].map((same) => h(same[0].verdict === "failed" ? "span.cross" : `span.dot.${passed}`, {
    title: `${several(same.length, "audit")}, error ${errorOf(same[0].error)}`,
    style: { left: share(errorPlace(same[0].error)), scale: Math.min(2, 1 + Math.log10(same.length) / 3) },
  }));
  // A check with no figure is drawn at the end of the scale on its side of the limit.
  const unmeasured = unique(checks.filter((check) => check.error === null).map((check) => check.verdict));
  if (unmeasured.some((verdict) => MATCHED.includes(verdict))) marks.push(h(`span.dot.hollow.${passed}`, { style: { left: share(errorPlace(0)) } }));
  if (unmeasured.includes("failed")) marks.push(h("span.dot.hollow.bad", { style: { left: share(errorPlace(Infinity)) } }));
  const told = [...grouped(checks, (check) => check.verdict)].map(([verdict, same]) => {
    const errors = same.map((check) => check.error).filter((error) => error !== null);
    const missing = same.length - errors.length;
    const figure = errors.length ? `, largest error ${errorOf(largest(errors))}` : "";
    const rest = missing && ["failed", ...MATCHED].includes(verdict) ? ` (${errors.length ? `${count(missing)} ` : ""}by a check that gives no figure)` : "";
    return h(`span.${verdict === "failed" ? "bad" : ""}`, `${count(same.length)} ${WORDS.verdicts[verdict][2].toLowerCase()}${figure}${rest}. `);
  });
  return h("div.audit", h("p", h("strong", model.name), ` at ${model.processor}`),
    h("div.track", { "aria-hidden": "true" }, h("span.over", { style: { left: share(errorPlace(facts.tolerance)) } }), marks),
    h("p.note", told, lapse && h("span.bad", mishap(facts, lapse).text),
      model.seal?.passed === false && h("span.bad", `Refused before any erasure: ${sentence(model.seal.reason)}`)));
}

function errorAxis(facts) {
  const ticks = [[1e-12, "a trillionth"], [1e-7, "0.00001%"], [facts.tolerance, errorOf(facts.tolerance)], [1, "100%"]];
  return axis(ticks.map(([error, text]) => [errorPlace(error), text]));
}
