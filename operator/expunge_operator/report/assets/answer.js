// The top of the page: who was forgotten, who failed, from where, and how we know.

section(0, "answer", "Answer", (facts) => {
  const unmet = facts.unmet ?? [];
  const troubles = present([
    facts.alarm && `Alarm: ${sentence(facts.alarm)}`,
    facts.troubles.map((trouble) => `A model is waiting on ${trouble.party}: ${sentence(trouble.text)}`),
    unmet.slice(0, 5).map((text) => `Not as the scenario expected: ${sentence(text)}`),
    unmet.length > 5 && `${count(unmet.length - 5)} more surprises are in result.json.`,
  ]);
  const { headline, caveats, blame } = facts.answer;
  const sentences = headline.split(/(?<=\.)(?= )/);
  const grave = facts.requests.some((request) => request.outcome === "failed" || request.overdue);
  const erasures = facts.requests.filter((request) => !request.correction);
  const card = (title, lines) => h("div.card", h("h2", title), lines.map((line) => line && h("p", line)));
  return [
    h("p.eyebrow", facts.title, " · ", facts.date),
    h(`h1.${sentences.length + caveats.length > 3 ? "many" : ""}`, sentences.map((text) => h("span.line", text)),
      caveats.map((text) => h(`span.caveat.${grave ? "bad" : "wait"}`, ` ${text}`))),
    blame.slice(0, 5).map((failure) => h("p.banner.bad.blame", blameOf(failure), h("span.why", ` Why: ${sentence(failure.reason)}`))),
    blame.length > 5 && h("p.banner.bad", `${several(blame.length - 5, "more model has", "more models have")} failed. Models, below, lists them.`),
    troubles.map((text) => h("p.banner.bad", text)),
    (facts.notices ?? []).map((text) => h("p.banner.wait", text)),
    facts.description && h("p.lede", facts.description),
    h("div.cards", card("Who?", whoLines(facts)), card("From where?", whereLines(facts, erasures)), card("How do we know?", howLines(facts))),
  ];
});

function blameOf({ model, processor, answerable }) {
  const who = !answerable ? "" : answerable === processor ? ", and is answerable" : `. ${answerable} is answerable for it (Art. 28(4))`;
  return `${processor} failed the audit of ${model}${who}.`;
}

function whoLines(facts) {
  const having = (...statuses) => facts.people.filter((each) => statuses.includes(each.status));
  const whom = (people) => `${people.length === 1 ? "Subject" : "Subjects"} ${listing(people.map(idOf).sort(byName))}`;
  const line = (people, before, after) => people.length > 0 && [before, before ? whom(people) : h("strong", whom(people)), after];
  const asked = (test) => facts.people.filter((each) => each.requests.some(test));
  const erased = having("forgotten", "partly", "returned");
  return [
    line(having("forgotten"), null, "."),
    line(having("partly"), null, ", for some purposes only."),
    line(having("returned"), null, ", who consented again afterwards."),
    erased.length === 0 && "Nobody so far.",
    line(having("failed", "waiting"), h("strong.bad", "Not yet: "), "."),
    line(asked((request) => request.overdue), h("strong.bad", "Overdue: "), "."),
    line(asked((request) => ["refused", "put-off"].includes(request.outcome)), h("strong.wait", "Refused: "), "."),
    line(asked((request) => request.outcome === "corrected"), h("strong", "Corrected, not erased: "), "."),
    h("span.note", "A subject is a person whose records a model learnt from."),
  ];
}

function whereLines(facts, erasures) {
  const left = erasures.filter((request) => request.outcome === "erased").flatMap((request) => request.findings)
    .filter((found) => !UNAUDITED.includes(found.verdict));
  const places = [...grouped(left, (found) => found.model)].map(([name, all]) => {
    const [model, found] = [facts.models.find((each) => each.name === name), all.at(-1)];
    const remains = { "step-applied": ", by one step that may leave much of them", attested: ", but for the part taken on trust", retrained: ", which was trained again" }[found.verdict]
      ?? (found.guarantee === "approximate" ? ", where a small trace remains" : "");
    return [h("strong", name), ` at ${found.processor}${model?.state === "retired" ? ", now destroyed" : remains}.`];
  });
  const files = facts.custodians;
  return [
    ...places.slice(0, 6),
    places.length > 6 && `And ${several(places.length - 6, "more model")}.`,
    places.length === 0 && "From no model so far.",
    facts.models.length > 0 && h("span.note", heldNow(facts), files.length > 0 && ` No erasure changes a site's own file, so removing a person there is up to ${listing(files)}.`),
  ];
}

// Raw records and escrow, which are outside every model.
function heldNow(facts) {
  const holders = unique([...facts.records_held.map(([party]) => party), ...(facts.training_at ?? [])]);
  const raw = holders.length ? `Raw records are still held by ${listing(holders)}.` : `Every party reports that ${facts.custodians.length ? "the encoded copies of the" : "the raw"} records are deleted.`;
  return raw + (facts.escrow_held ? ` ${named(facts, "controller")} keeps the records of ${several(facts.escrow_held, "person", "people")} in escrow, which it cannot open without the auditor.` : "");
}

// The checks are those that the register lists: one for each request and model.
function howLines(facts) {
  const findings = facts.requests.flatMap((request) => request.findings);
  const matched = findings.filter((found) => MATCHED.includes(found.verdict));
  const errors = matched.map((found) => found.relative_error).filter((error) => error != null);
  const others = grouped(findings.filter((found) => ![...MATCHED, "failed", "not-in-model"].includes(found.verdict)), (found) => found.verdict);
  const failed = findings.filter((found) => found.verdict === "failed").length;
  const among = [...grouped(matched.filter((found) => found.verdict !== "verified"), (found) => found.verdict)]
    .map(([verdict, same]) => `${count(same.length)} “${WORDS.verdicts[verdict][2]}”`);
  return [
    "An independent auditor works out how each model must change, and compares.",
    matched.length > 0 && h("span", h("strong", `${several(matched.length, "check")} matched.`), among.length > 0 && ` That includes ${listing(among)}.`,
      errors.length > 0 && ` The largest error was ${errorOf(largest(errors))}; the limit is ${errorOf(facts.tolerance)}.`),
    failed > 0 && h("strong.bad", `${several(failed, "check")} did not match.`),
    ...[...others].map(([verdict, same]) => `${WORDS.verdicts[verdict][2]}: ${count(same.length)}.`),
    ...(facts.on_the_way ?? []),
    h("span.note", "No audit can show that a party kept no secret copy."),
  ];
}
