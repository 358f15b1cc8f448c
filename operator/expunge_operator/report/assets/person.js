// One person's whole history, which has an address of its own and prints alone.

const PERSON_LINK = "#person=";
const linkTo = (person) => PERSON_LINK + person.pseudonym;

// The person whom the address asks for, by pseudonym or by id. Null if it asks for nobody.
function wantedPerson() {
  return location.hash.startsWith(PERSON_LINK) ? new URLSearchParams(location.hash.slice(1)).get("person") : null;
}

function personView(facts, wanted) {
  const person = facts.people.find((each) => each.pseudonym === wanted) ?? facts.people.find((each) => each.subject === wanted);
  const top = [
    h("div.controls.actions", h("a", { id: "everyone", href: "#register" }, "← Everyone"), person && button("print-person", "Print this person", () => print())),
    h("p.eyebrow", facts.title, " · ", facts.date, " · one person only"),
  ];
  if (!person) return [top, h("h1", "This person is not in the register."), h("p.lede", "It lists only those who have a request, a hold or a restriction.")];
  const purpose = (each) => [h("strong", each.name), [pill(WORDS.uses[each.use]), each.again && h("p.note", "Consented again after an erasure.")],
    listing(each.bases.map(spoken)) || "None", day(each.given), day(each.expires), day(each.ended)];
  const model = (each) => [h("strong", each.model), each.processor, each.purpose, each.present ? "Yes" : each.doubted ? h("strong.bad", "Perhaps: a check has failed") : each.destroyed === null ? "No" : `No. It was destroyed: ${sentence(each.destroyed)}`];
  const hold = (each) => [each.id, `${spoken(each.exemption)} (${each.article})`, listing(each.purposes) || "Every purpose", each.ended ? "Ended" : each.until ? day(each.until) : "It is lifted", each.reason || "Destroyed with the hold"];
  const part = (title, headings, rows) => rows.length > 0 && [h("h3", title), table(headings, rows)];
  return [
    top,
    h("h1", nameOf(person)),
    h("p", pill(WORDS.statuses[person.status]), person.restricted && h("span.pill.wait", "Restricted (Art. 18)"), h("span.note", `Pseudonym ${person.pseudonym}`)),
    h("p", person.records_at.length ? `Their raw records are held by ${listing(person.records_at)}.` : "No party reports holding their raw records.",
      person.escrow ? " They have records in escrow." : " They have nothing in escrow."),
    part("Purposes", ["Purpose", "State", "Bases in force", "Given", "Expiry", "Ended"], person.purposes.map(purpose)),
    part("Models", ["Model", "Held by", "For", "In it now"], person.models.map(model)),
    part("Holds", ["Hold", "Exemption", "For", "Until", "Reason"], person.holds.map(hold)),
    person.requests.length > 0 && [h("h3", "Requests"), person.requests.map((request) => requestCard(facts, request))],
    person.requests.some((request) => request.certificate?.text) && evidenceButtons(facts),
  ];
}

function requestCard(facts, request) {
  const { certificate } = request;
  const fact = (name, ...content) => h("div", h("dt", name), h("dd", content));
  const list = (title, texts) => [h("h4", title), h("ul.limits", texts.map((text) => h("li", text)))];
  return h("div.panel.request",
    h("h3", request.correction ? "Correction " : "Erasure ", outcomePills(request)),
    h("p.note", `Request ${request.id}, started by the ${request.started_by}.`, !request.correction && ` The ground is that ${WORDS.grounds[request.ground]}`, ` (${request.article}).`),
    h("dl.dates", fact("Received", day(request.received)), fact("Due", day(request.due), request.extended && `, extended for ${request.extended}`), fact("Completed", day(request.completed))),
    request.findings.map((found) => h("p", pill(WORDS.verdicts[found.verdict]), h("strong", found.model), ` at ${found.processor}. `, h("span.note", meaningOf(request, found)))),
    requestNotes(request),
    certificate && certificateLines(request),
    certificate?.shown && folded(`shown-${request.id}`, "All that the certificate says", list("It shows", certificate.shown), list("It does not show", certificate.not_shown)));
}
