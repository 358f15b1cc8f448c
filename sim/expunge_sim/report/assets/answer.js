// The top of the page: who was forgotten, from where, and how we know.

function answerSection(facts) {
  const erased = facts.requests.filter((request) => standing(facts, request) === "erased");
  const findings = erased.flatMap((request) => request.verdicts).filter((found) => found.verdict !== "not-in-model");
  const troubles = present([
    facts.alarm && `Alarm: ${sentence(facts.alarm)}`,
    facts.unmet.slice(0, 5).map((text) => `Not as the scenario expected: ${sentence(text)}`),
    facts.unmet.length > 5 && `${count(facts.unmet.length - 5)} more surprises are in result.json.`,
  ]);
  const failed = facts.requests.some((request) => standing(facts, request) === "failed");
  const card = (title, lines) => h("div.card", h("h2", title), lines.map((line) => line && h("p", line)));
  return [
    h("p.eyebrow", facts.title, " · ", facts.date),
    h("h1", facts.answer.headline, " ", h(`span.caveat.${failed ? "bad" : "wait"}`, facts.answer.caveats.join(" "))),
    facts.description && h("p.lede", facts.description),
    !facts.finished && h("p.banner.wait", "The run is still under way."),
    troubles.map((text) => h("p.banner.bad", text)),
    h("div.cards", card("Who?", whoLines(facts, erased)), card("From where?", whereLines(facts, findings)),
      card("How do we know?", howLines(facts, findings))),
    facts.requests.length > 0 && requestList(facts),
  ];
}

// A request whose certificate does not pass is shown as failed, whatever the controller says.
function standing(facts, request) {
  return facts.rejected.has(request.id) ? "failed" : request.state;
}

function whoLines(facts, erased) {
  const names = (requests) => listing(unique(requests.map((request) => request.subject ?? `(${person(request)})`)));
  const whom = (requests) => `${unique(requests.map(person)).length === 1 ? "Subject" : "Subjects"} ${names(requests)}`;
  const [partly, wholly] = [true, false].map((partial) => erased.filter((request) => request.partial === partial));
  const open = facts.requests.filter((request) => ["failed", "waiting"].includes(standing(facts, request)));
  return [
    wholly.length > 0 && [h("strong", whom(wholly)), "."],
    partly.length > 0 && [h("strong", whom(partly)), ", for some purposes only."],
    erased.length === 0 && "Nobody so far.",
    open.length > 0 && [h("strong.bad", "Not yet: "), whom(open), "."],
    h("span.note", "A subject is a person whose records a model learnt from."),
  ];
}

function whereLines(facts, findings) {
  const left = findings.filter((found) => found.verdict !== "not-covered");
  const places = [...grouped(left, (found) => found.model)].map(([name, [found]]) => {
    const model = facts.models.find((each) => each.name === name);
    const remains = { "step-applied": ", by one step that may leave much of them", attested: ", but for the part taken on trust" }[found.verdict]
      ?? (model?.guarantee === "approximate" ? ", where a small trace remains" : "");
    const rest = model?.state === "retired" ? ", now destroyed" : remains;
    return [h("strong", name), ` at ${found.processor}${rest}.`];
  });
  const raw = facts.custody.filter((span) => span.what === "records");
  const files = custodiansOf(facts);
  const holders = unique(raw.filter((span) => span.until === null).map((span) => span.party));
  return [
    ...places.slice(0, 6),
    places.length > 6 && `And ${several(places.length - 6, "more model")}.`,
    places.length === 0 && "From no model so far.",
    raw.length > 0 && h("span.note", holders.length ? `Raw records are still held by ${listing(holders)}.` : `Every party reports that ${files.length ? "the encoded copies of the" : "the raw"} records are deleted.`,
      files.length > 0 && ` No erasure changes a site's own file, so removing a person there is up to ${listing(files)}.`),
  ];
}

function howLines(facts, findings) {
  const matched = findings.filter((found) => MATCHED.includes(found.verdict));
  const errors = matched.map((found) => found.relative_error).filter((error) => error != null);
  const others = [...grouped(findings.filter((found) => found.verdict !== "verified"), (found) => found.verdict)];
  const caught = facts.changes.flatMap((change) => change.audits).filter(([, verdicts]) => verdicts[0][0] === "failed");
  const lapsed = facts.faults.filter((fault) => fault.event === "lapse").length;
  const staged = facts.faults.filter((fault) => fault.by === null && mishap(facts, fault).tone === "wait").length;
  const settled = caught.length > 0 && facts.requests.length > 0 && facts.requests.every((request) => standing(facts, request) === "erased")
    && facts.models.every((model) => !model.failure);
  return [
    "An independent auditor works out how each model must change, and compares.",
    matched.length > 0 && h("span", h("strong", `${several(matched.length, "check")} matched.`),
      errors.length > 0 && ` The largest error was ${errorOf(largest(errors))}; the limit is ${errorOf(facts.tolerance)}.`),
    ...others.map(([verdict, all]) => `${OUTCOMES[verdict][2]}: ${count(all.length)}.`),
    caught.length > 0 && h("span", h("strong.bad", `${several(caught.length, "check")} did not match.`), settled && " All has since been put right."),
    lapsed > 0 && h("strong.bad", `${several(lapsed, "later check")} failed.`),
    staged > 0 && `The simulation caused ${several(staged, "fault")} on the way.`,
    h("span.note", "No audit can show that a party kept no secret copy."),
  ];
}

function requestList(facts) {
  const box = h("div");
  const row = (request) => [
    h("strong", person(request)),
    [pill(standing(facts, request)), request.overdue && h("span.pill.bad", "Overdue")],
    [
      request.verdicts.map((found) => pill(found.verdict, `${found.model} at ${found.processor}`)),
      request.reason && h("p.note", sentence(request.reason)),
      request.partial && request.purposes.length > 0 && h("p.note", `Only for ${listing(request.purposes)}.`),
      Object.entries(request.retained).map(([purpose, bases]) => h("p.note", `Kept for ${purpose}, on the basis of ${listing(bases.map(spoken))}.`)),
    ],
    h("a.follow", { id: `follow-${request.id}`, href: "#journey", "aria-label": `Follow ${person(request)}`, onclick: () => follow(facts, request) }, "Follow →"),
  ];
  const draw = () => {
    const wanted = view.search.trim().toLowerCase();
    const shown = facts.requests.filter((request) => (!view.state || standing(facts, request) === view.state)
      && (person(request).toLowerCase().includes(wanted) || (wanted.length > 7 && request.id.startsWith(wanted))));
    const rank = (request) => (String(request.subject).toLowerCase() === wanted ? 0 : standing(facts, request) === "erased" ? 2 : 1);
    if (facts.requests.length > 10) shown.sort((a, b) => rank(a) - rank(b));
    refill(box, shown.length ? paged("requests", shown, 10, (page) => table(["Person", "Outcome", "Each model", "Steps"], page.map(row))) : h("p.note", "No request matches."));
  };
  const narrow = (name) => (value) => {
    [view[name], view.pages.requests] = [value, 0];
    draw();
  };
  draw();
  const states = unique(facts.requests.map((request) => standing(facts, request))).map((state) => [state, OUTCOMES[state][2]]);
  return [
    facts.requests.length > 10 && h("div.controls.filters",
      h("label", "Find", h("input", { id: "search", type: "search", value: view.search, placeholder: "a subject or request id", oninput: (event) => narrow("search")(event.target.value) })),
      choice("state", "Show", [["", "Every outcome"], ...states], view.state, narrow("state"))),
    box,
  ];
}
