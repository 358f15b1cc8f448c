// What each attack got from each of the models that are compared.

// In the order shown: a name, where the model is, and its colour.
const VARIANTS = {
  before: ["Before the erasure", "the served model", "bad"],
  "papers-q1": ["Erased by the paper's Q1", "the published update, without noise", "wait"],
  alone: ["Erased by our update, alone", "its first erasure, without noise", "wait"],
  undefended: ["Without the defence", "the same erasures, without noise", "bad"],
  after: ["After the erasure", "the served model", "move"],
  retrained: ["Retrained without them", "the best an erasure can do", "plain"],
  private: ["Trained privately", "nobody erased", "other"],
};

const SINGLED_OUT = "The share of erased people whose rebuilt record is closer to theirs than to 99% of other people's.";
const PICKED_OUT = "The share of erasures in which the attacker named the right person. Chance is naming anyone.";
const ERASED_SEEN = "The share of the erased people whose recovered picture is closest to their own average picture.";
const ATTACKS = {
  membership: ["Can an attacker tell who was in", "The attacker has everyone's records, and must say which of some candidates the model learnt from. A model answers a little too well for its own.",
    "How often an erased person is ranked above a stranger (AUC). A coin toss gets 50%."],
  attribute: ["Can an attacker learn a hidden detail from", "The attacker knows all of a person's record but one column, and tries each value to see which the model fits best.",
    "The share of erased people guessed right. Chance is the same guess for strangers."],
  inversion: ["Can an attacker draw pictures from", "The attacker starts from plain grey, and changes each pixel in the way that makes the model surer of a class.",
    "The share of classes whose recovered picture is closest to their own average picture."],
  leftover: ["Can a record be rebuilt from what is left in", "The attacker knows everyone else's records, and looks for the part of the model that those do not explain.", SINGLED_OUT],
  versions: ["Can a record be rebuilt from two versions of", "The attacker saved the model's answers just before an erasure, and compares them with the new ones. Retraining does not stop this, and only noise does.", SINGLED_OUT],
  differencing: ["Can a customer read an erased record from", "The customer has some strangers' records. They ask the model just before an erasure and just after it, and work out what the difference says of the record, allowing for any noise.",
    "The share of a record's values, or of a message's words, that were recovered. Chance is guessing the commonest."],
  identification: ["Can an attacker pick out who left", "The attacker has everyone's records and the model's sums, and asks whose erasure best explains the difference between two releases.", PICKED_OUT],
  averaging: ["Can an attacker average away the noise of", "The attacker has everyone's records and the model's sums. They erase people of their own, to get 25 releases on each side of an erasure, and then ask who else left.", PICKED_OUT],
  stored: ["Can records be read from the files of", "The attacker has what the holder or the auditor stores after the erasures, and nothing else.",
    "The share of records that were read: a row whole, or three quarters of a message's words. Chance is how often a stranger's record fits a guess."],
};

// The attacks that each test one defence, which is shown off and then on.
const DEFENDED = new Set(["differencing", "identification", "averaging", "stored"]);

function variantOf(finding, name) {
  const [title, where, tone] = VARIANTS[name];
  if (finding.attack === "stored") return name === "after" ? ["As stored", "the holder's own files", tone] : [title, "plain sums, with nothing cleared", tone];
  return name === "after" && finding.variants.undefended ? ["As served", finding.noise ? `with noise of σ = ${finding.noise}` : "this model has no noise", tone] : VARIANTS[name];
}

const METHODS = { "likelihood-ratio": "Likelihood ratio (LiRA)", "shadow-models": "Shadow models (Shokri)", "single-shadow": "One shadow model (Salem)", "loss-threshold": "Loss threshold (Yeom)" };
const interval = ({ value, low, high }, digits = 0) => [h("strong", percent(value, digits)), h("span.note", ` ${percent(low, digits)} to ${percent(high, digits)}`)];

const points = (value) => `${value < -0.005 ? "−" : "+"}${Math.abs(value * 100).toFixed(0)}`;

section(40, "attacks", "Attacks", (facts) => {
  if (!facts.attacks.length) return null;
  return [
    h("h2", "What could an attacker learn?"),
    h("p.lede", "A model is a store of personal data. These attacks try to get it out. A bar spans the 95% interval, and the upright line is chance. After an erasure, that is what the attack gets from a model retrained without the erased, wherever one is shown as the baseline. An attack that does not beat chance is evidence, and no proof, that nothing is left."),
    facts.attacks.map(attackPanel),
  ];
});

function attackPanel(finding, place) {
  const [question, method, measure] = ATTACKS[finding.attack];
  const variants = Object.keys(VARIANTS).filter((name) => finding.variants[name]).map((name) => [name, finding.variants[name]]);
  const detail = { membership: membershipDetail, inversion: inversionDetail }[finding.attack];
  const ofErased = variants.some(([, found]) => found.gone);
  const scale = h("div.result.scale", h("div"), axis([0, 0.25, 0.5, 0.75, 1].map((at) => [at, percent(at, 0)])));
  return h("div.panel.attack", { "data-attack": finding.attack },
    h("h3", `${question} the model “${finding.model}”?`),
    ofErased && erasedSeen(finding.variants),
    h("p.note", method, finding.attack === "attribute" && ` The column is ${finding.column}.`, ` ${several(finding.subjects, "person", "people")} asked to be erased.`),
    variants.length ? [variants.map(([name, found]) => attackRow(finding, name, found)), scale, h("p.note", ofErased ? ERASED_SEEN : measure)]
      : h("p", "It could not be run: a class left the model with its last member."),
    variants.length > 0 && !finding.variants.after && h("p", "The served model was destroyed, and answers nobody."),
    finding.comparison && finding.attack !== "versions" && !DEFENDED.has(finding.attack) && sameness(finding),
    detail?.(finding, variants, place));
}

// Where a class is a person, what matters is whether those who left can still be seen, and not how many who stayed can.
function erasedSeen({ before, after }) {
  const { gone } = before ?? after;
  const seen = (found) => (gone === 1 ? `the erased person ${found.exposed ? "can" : "cannot"}` : `${found.exposed ? count(found.exposed) : "none"} of the ${count(gone)} erased people can`);
  const earlier = before && (gone === 1 ? ` Before it, they ${before.exposed ? "could" : "could not either"}.` : ` Before it, ${count(before.exposed)} could.`);
  return after && h("p.finding", h(`strong.${after.exposed ? "bad" : "good"}`, `After the erasure, ${seen(after)} be recognised.`), earlier);
}

function attackRow(finding, name, found) {
  const [title, where, tone] = variantOf(finding, name);
  // A count of the erased who are seen has no interval.
  const seen = found.exposed / found.gone;
  const { value, low, high } = found.gone ? { value: seen, low: seen, high: seen } : found.figure;
  const notes = present([
    found.tried && `${count(found.singled_out)} of ${count(found.tried)} singled out. Median likeness ${found.cosine.toFixed(2)} (cosine), against ${found.cosine_by_chance.toFixed(2)} to other people. Worst off: subject ${found.worst_off.subject}, at ${found.worst_off.cosine.toFixed(2)}.`,
    finding.variants.alone && name === "after" && finding.subjects > 1 && ` Here ${finding.noise ? "the noise hides the traces, and " : ""}the traces of earlier erasures hide later ones.`,
    found.classes && (found.gone ? `Of the ${count(found.classes - found.gone)} who stayed, ${count(found.identified - found.exposed)} are recognised.` : `${count(found.identified)} of ${count(found.classes)} identified.`),
    found.advantage && `Strangers are guessed right ${percent(value - found.advantage.value, 0)} of the time.`,
    found.excess && ` Against ${found.rebuilt ? `guessing the commonest (${percent(found.chance, 0)})` : "the retrained model"}: ${points(found.excess.value)} points, from ${points(found.excess.low)} to ${points(found.excess.high)}.`,
    found.rebuilt && ` ${count(found.whole)} of ${count(found.rebuilt)} records came back whole.`,
    found.picked && `${count(found.picked.likelihood)} of ${count(found.erasures)} picked out, among ${count(found.candidates)} or more people${found.had_they_stayed == null ? "" : `; had they stayed, the same noise would have named ${count(found.had_they_stayed)}`}. By direction alone: ${count(found.picked.direction)}. Knowing the exact weights too: ${count(found.picked.informed)}.`,
    found.records && `${count(found.read)} of ${count(found.records)} records read, among them ${count(found.read_of_erased)} of the erased.`,
  ]);
  // A few hits, or an interval too wide to say much, must not look like safety.
  const hits = Math.max(found.singled_out ?? 0, ...Object.values(found.picked ?? {}));
  const wary = found.excess ? found.excess.value > 0.1 || found.excess.high > 0.3 : hits > 0 || value > found.chance + 0.15 || (!found.tried && high - low > 0.4);
  const equal = name === "after" && !DEFENDED.has(finding.attack) && found.excess && finding.comparison?.same;
  const unsure = !found.works && !found.gone && !found.baseline && !equal && wary;
  const verdict = found.baseline ? "The baseline" : found.gone ? (found.works ? "Erased seen" : "Erased not seen") : found.works ? "Attack works" : unsure ? "Too few to tell" : equal ? "As if retrained" : "Within chance";
  return h("div.result", { "data-variant": name },
    h("div", h("strong", title), h("br"), h("span.note", where, name === "private" && `, ε = ${finding.epsilon}`)),
    h(`div.track.${tone}`, { "aria-hidden": "true" }, h("span.chance", { style: { left: share(found.chance) } }),
      h("span.range", { style: { left: share(low), width: share(high - low) } }), h("span.dot", { style: { left: share(value) } })),
    h("div.figure", found.gone ? [h("strong", `${count(found.exposed)} of ${count(found.gone)}`), h("span.note", " erased")] : interval(found.figure)),
    h("div", h(`span.pill.${found.baseline ? "plain" : found.works ? "bad" : unsure ? "wait" : "good"}`, verdict)),
    notes.length > 0 && h("p.note", notes));
}

function sameness({ comparison, noise }) {
  const gone = comparison.classes_before - comparison.classes_after;
  const left = comparison.same ? "by no more than rounding" : `by up to ${comparison.gap_after}`;
  const gaps = `Over ${count(comparison.queries)} test questions, ${noise ? "and with the same noise on both, " : ""}their scores differed by up to ${comparison.gap_before} before the erasure, and ${left} after it.`;
  return h("p", h(`strong.${comparison.same ? "good" : "wait"}`, `The served model ${comparison.same ? "now equals" : "does not equal"} one that never saw them. `),
    gone > 0 && `${several(gone, "class is", "classes are")} gone, and ${count(comparison.classes_after)} remain. `, h("span.note", gaps));
}

function membershipDetail(finding, variants, place) {
  const { members, others } = variants[0][1].methods[0];
  const rate = (estimate) => (estimate ? interval(estimate, 1) : h("span.note", "too few strangers"));
  const worst = ({ subject, false_positive_rate: rivals, chance }) => [`Subject ${subject}`, h("p.note", `${percent(rivals)} of strangers look as much like a member. Luck does as well ${percent(chance, 0)} of the time.`)];
  const rows = variants.flatMap(([name, found]) => found.methods.map((method) => (
    [[h("strong", VARIANTS[name][0]), h("p.note", METHODS[method.attack])], interval(method.auc, 1), rate(method.tpr_at_1_percent), rate(method.tpr_at_tenth_percent), worst(method.worst_off)])));
  const floor = 10 ** -Math.ceil(Math.log10(others));
  return [
    h("div.pair",
      curves(variants, (value) => value, [0, 0.25, 0.5, 0.75, 1], `${count(members)} erased people and ${count(others)} strangers. Along the diagonal, the attack is guessing.`),
      curves(variants, (value) => 1 - Math.log(Math.max(value, floor)) / Math.log(floor), [1e-4, 1e-3, 0.01, 0.1, 1].filter((tick) => tick >= floor * 0.99), "The same, magnified where the attacker is surest. That is where people are harmed.")),
    legend(...variants.map(([name, found]) => [`line.${VARIANTS[name][2]}.${name === "retrained" ? "broken" : ""}`, `${VARIANTS[name][0]} (accuracy ${percent(found.accuracy, 0)})`])),
    folded(`methods-${place}`, "All four attacks, and who is worst off", table(["Model and attack", "AUC", "Found at 1% false alarms", "Found at 0.1%", "Worst off"], rows)),
  ];
}

function curves(variants, scale, ticks, caption) {
  const [x, y] = [(value) => 58 + 320 * scale(value), (value) => 220 - 210 * scale(value)];
  const label = (tick) => `${Number((tick * 100).toPrecision(2))}%`;
  return h("figure", svg("svg.curves", { viewBox: "0 0 400 262", role: "img", "aria-label": `Attack curves. ${caption}` },
    ticks.map((tick) => [svg("path.grid", { d: `M${x(0)},${y(tick)} H${x(1)} M${x(tick)},${y(0)} V${y(1)}` }),
      svg("text", { x: x(tick), y: 236 }, label(tick)), svg("text.end", { x: 53, y: y(tick) + 4 }, label(tick))]),
    svg("path.diagonal", { d: `M${x(0)},${y(0)} L${x(1)},${y(1)}` }),
    variants.map(([name, found]) => svg(`polyline.${VARIANTS[name][2]}.${name}`, { points: found.methods[0].roc.map(([wrong, right]) => `${x(wrong)},${y(right)}`).join(" ") })),
    svg("text", { x: 218, y: 256 }, "Strangers wrongly picked"), svg("text", { transform: "translate(11,115) rotate(-90)" }, "Erased people found")),
  h("figcaption.note", caption));
}

function inversionDetail(finding, variants, place) {
  const rows = [...finding.pictures].sort((a, b) => b.gone - a.gone);
  const shown = variants.map(([name]) => name).filter((name) => rows.some((row) => row.recovered[name]));
  const short = { before: "Before", after: "After", retrained: "Retrained", private: "Private" };
  const picture = (png, alt, ...caption) => h("figure", png ? h("img", { src: `data:image/png;base64,${png}`, alt }) : h("span.absent.note", "No such class"), h("figcaption.note", caption));
  const strip = (row) => h(`div.strip.${row.gone ? "gone" : ""}`, h("p", h("strong", row.label), row.gone && " was erased"),
    h("div", picture(row.mean, `The average picture of ${row.label}`, "Real"), shown.map((name) => {
      const [png, identified] = row.recovered[name] ?? [];
      return picture(png, `${row.label}, recovered: ${VARIANTS[name][0]}`, short[name], png && h("span", { role: "img", "aria-label": identified ? "identified" : "not identified" }, identified ? " ✓" : " ✕"));
    })));
  return [
    rows.length > 0 && [h("p.note", "Each class's real average picture, beside what the attacker recovered from answers alone. A ✓ marks one that was identified."),
      paged(`pictures-${place}`, rows, shown.length > 1 ? 6 : 12, (page) => h(`div.strips.${shown.length > 1 ? "wide" : ""}`, page.map(strip)))],
    h("p.note", finding.show_erased ? "This page shows erased people, as was asked. Delete it, and the run's folder, when you are done."
      : "Pictures that hold a trace of an erased person are not kept. To see them, run the attack with --show-erased."),
  ];
}
