// The register: every request with its dates, to sort, filter, export and print.

const DATES = { received: "Received", due: "Due", completed: "Completed", expiry: "Expiry" };
const URGENCY = ["failed", "waiting", "put-off", "refused", "corrected", "erased"];
const NO_FILTER = { search: "", outcome: "", ground: "", having: "", date: "received", from: "", until: "" };
view.register = { ...NO_FILTER, sort: "outcome", descending: false };

// An entry is a request, or a person who is listed without one. Each column has a title, and what it sorts by.
const COLUMNS = {
  person: ["Person", (entry) => idOf(entry.person)],
  outcome: ["Outcome", (entry) => (entry.id ? URGENCY.indexOf(entry.outcome) - entry.overdue / 2 : null)],
  ground: ["Ground", (entry) => (entry.id ? groundOf(entry) : null)],
  received: ["Received", (entry) => entry.received],
  due: ["Due", (entry) => entry.due],
  completed: ["Completed", (entry) => entry.completed],
  hold: ["Hold", (entry) => (entry.person.holds.length ? holdsOf(entry.person).join() : null)],
  expiry: ["Expiry", (entry) => entry.person.expiry],
};

const HAVING = {
  overdue: ["A missed deadline", (entry) => entry.overdue || entry.late],
  extended: ["An extension", (entry) => entry.extended],
  hold: ["A hold", (entry) => entry.person.holds.length],
  restricted: ["A restriction", (entry) => entry.person.restricted],
  expiry: ["An expiry", (entry) => entry.person.expiry],
  destroyed: ["A destroyed model", (entry) => entry.findings?.some((found) => found.verdict === "retired")],
  returned: ["A new consent", (entry) => entry.person.purposes.some((purpose) => purpose.again)],
};

const groundOf = (request) => (request.correction ? "correction" : spoken(request.ground));
const holdsOf = (person) => person.holds.map((hold) => `${spoken(hold.exemption)}, ${hold.ended ? "ended" : hold.until ? `until ${hold.until}` : "until lifted"}`);
const day = (text) => (text ? h("time", text) : "–");

// The filters in force, each as its words and its test.
function filtersOf({ search, outcome, ground, having, date, from, until }) {
  const [wanted, dayOf] = [search.trim().toLowerCase(), COLUMNS[date][1]];
  const starts = (text) => wanted.length > 7 && text?.startsWith(wanted);
  return [
    wanted && [`matching “${search.trim()}”`, (entry) => nameOf(entry.person).toLowerCase().includes(wanted) || starts(entry.id) || starts(entry.person.pseudonym)],
    outcome && [`with the outcome “${WORDS.outcomes[outcome][2]}”`, (entry) => entry.outcome === outcome],
    ground && [`on the ground “${ground}”`, (entry) => entry.id && groundOf(entry) === ground],
    having && [`with ${HAVING[having][0].toLowerCase()}`, HAVING[having][1]],
    from && [`${DATES[date].toLowerCase()} on or after ${from}`, (entry) => dayOf(entry) && dayOf(entry) >= from],
    until && [`${DATES[date].toLowerCase()} on or before ${until}`, (entry) => dayOf(entry) && dayOf(entry) <= until],
  ].filter(Boolean);
}

// Whatever lacks the column comes last, in either direction. An id that is just what was searched for is first.
function sortedEntries(entries, { sort, descending, search }) {
  const [keyOf, wanted] = [COLUMNS[sort][1], search.trim().toLowerCase()];
  const compare = (a, b) => (typeof a === "number" ? a - b : byName(a, b)) * (descending ? -1 : 1);
  return entries.map((entry) => [entry, keyOf(entry), entry.person.subject?.toLowerCase() === wanted])
    .sort(([, a, first], [, b, second]) => second - first || (a == null || b == null ? (a == null) - (b == null) : compare(a, b))).map(([entry]) => entry);
}

function outcomePills(request) {
  return [pill(WORDS.outcomes[request.outcome]), request.overdue && h("span.pill.bad", "Overdue"), request.late && h("span.pill.wait", "Late")];
}

// What a request's row has no column for.
function requestNotes(request) {
  const { person, purposes } = request;
  const others = person.purposes.some((purpose) => !purposes.includes(purpose.name));
  return present([
    request.reason && `${request.outcome === "waiting" ? "" : "Why: "}${sentence(request.reason)}`,
    request.findings.filter((found) => found.verdict === "retired").map((found) => `${found.model} was destroyed: ${sentence(found.reason)}`),
    request.findings.filter((found) => found.verdict === "failed" && !request.reason.includes("is answerable")).map(blameOf),
    !request.correction && others && purposes.length > 0 && `Only for ${listing(purposes)}.`,
    request.outcome !== "refused" && Object.entries(request.retained).map(([purpose, bases]) => `Kept for ${purpose}, on the basis of ${listing(bases.map(spoken))}.`),
    request.certificate?.validity === "unconfirmed" && `Its certificate is unconfirmed: ${sentence(request.certificate.problem)}`,
  ]).map((text) => h("p.note", text));
}

function registerEntry(facts, entry) {
  const { person } = entry;
  const cells = {
    person: [h("a", { id: `person-${entry.id ?? person.pseudonym}`, href: linkTo(person) }, h("strong", nameOf(person))),
      h("p.note.status", WORDS.statuses[person.status][2], person.restricted && "; restricted")],
    outcome: entry.id ? outcomePills(entry) : h("span.note", "No request"),
    ground: entry.id ? [groundOf(entry), h("p.note", entry.article)] : "–",
    received: day(entry.received),
    due: [day(entry.due), entry.extended && h("p.note", `extended: ${entry.extended}`)],
    completed: day(entry.completed),
    hold: person.holds.length ? holdsOf(person).map((text) => h("p", text)) : "–",
    expiry: day(person.expiry),
  };
  const isBlank = (content) => content === "–";
  return h("tbody", h("tr", Object.entries(cells).map(([name, content]) => h(`td.${isBlank(content) ? "blank" : ""}`, { "data-label": COLUMNS[name][0] }, h("div", content)))),
    entry.id && h("tr.details", h("td", { colspan: Object.keys(COLUMNS).length }, h("div",
      entry.findings.map((found) => pill(WORDS.verdicts[found.verdict], `${found.model} at ${found.processor}`)),
      requestLinks.map((link) => link(facts, entry)), requestNotes(entry)))));
}

section(10, "register", "Register", (facts) => {
  const entries = [...facts.requests, ...facts.people.filter((person) => !person.requests.length).map((person) => ({ person, csv: person.csv }))];
  if (!entries.length) return null;
  const [box, controls, chosen] = [h("div"), h("div.controls.filters"), view.register];
  const change = (changes, all = false) => {
    Object.assign(chosen, changes);
    view.pages.register = 0;
    if (all) drawControls();
    drawEntries();
  };
  const heading = ([name, [title]]) => h("th", { scope: "col", "aria-sort": chosen.sort === name && (chosen.descending ? "descending" : "ascending") },
    button(`sort-${name}`, title, () => change({ sort: name, descending: chosen.sort === name && !chosen.descending }, true)));
  function drawEntries() {
    const filters = filtersOf(chosen);
    const shown = sortedEntries(entries.filter((entry) => filters.every(([, test]) => test(entry))), chosen);
    const csv = () => facts.csv_header + shown.map((entry) => entry.csv).join("");
    const all = several(entries.length, "entry", "entries");
    refill(box,
      h("div.controls",
        filters.length ? h("p.banner.wait.filtered", { role: "status" }, `Filtered: ${count(shown.length)} of ${all}, ${filters.map(([words]) => words).join("; ")}.`)
          : h("span.note", { role: "status" }, `${all}, with no filter.`),
        filters.length > 0 && button("unfilter", "Clear the filters", () => change(NO_FILTER, true)),
        button("export", filters.length ? "Save these as CSV" : "Save as CSV", () => save(filters.length ? "register-filtered.csv" : "register.csv", csv(), "text/csv")),
        button("print-register", "Print the register", () => printOnly("register"))),
      shown.length ? paged("register", shown, 10, (page) => h("table.register", h("thead", h("tr", Object.entries(COLUMNS).map(heading))),
        page.map((entry) => registerEntry(facts, entry))), view.only === "register") : h("p.note", "No entry matches."));
  }
  function drawControls() {
    const set = (name) => (value) => change({ [name]: value });
    const field = (name, label, type, more) => h("label", label, h("input", { id: name, type, value: chosen[name], oninput: (event) => set(name)(event.target.value), ...more }));
    const used = (values, words) => unique(values).map((value) => [value, words(value)]);
    refill(controls,
      field("search", "Find", "search", { placeholder: "a subject or request id" }),
      choice("outcome", "Outcome", [["", "Any"], ...used(facts.requests.map((each) => each.outcome), (word) => WORDS.outcomes[word][2])], chosen.outcome, set("outcome")),
      choice("ground", "Ground", [["", "Any"], ...used(facts.requests.map(groundOf), (word) => word)], chosen.ground, set("ground")),
      choice("having", "With", [["", "Anything"], ...Object.entries(HAVING).map(([name, [words]]) => [name, words])], chosen.having, set("having")),
      h("div.together", choice("date", "Date", Object.entries(DATES), chosen.date, set("date")), field("from", "from", "date"), field("until", "to", "date")),
      h("div.together.narrow-only", choice("sort", "Sort by", Object.entries(COLUMNS).map(([name, [title]]) => [name, title]), chosen.sort, set("sort")),
        button("order", chosen.descending ? "Descending" : "Ascending", () => change({ descending: !chosen.descending }, true))));
  }
  drawControls();
  drawEntries();
  return [
    h("p.eyebrow.alone-only", facts.title, " · ", facts.date),
    h("h2", "The register"),
    h("p.lede", "Every request, and everyone under a hold or a restriction. A person's name leads to their whole history. Dates are in UTC."),
    controls, box,
  ];
});
