// Stepping through one request on the delegation graph.

const journeyBox = h("div");

function follow(facts, request) {
  [view.request, view.entry] = [request.id, 0];
  drawJourney(facts);
  setTimeout(() => document.getElementById("step-next").focus({ preventScroll: true }));
}

function journeySection(facts) {
  drawJourney(facts);
  const latest = [...grouped(facts.grants, (grant) => grant.grant).values()].map((all) => all.at(-1));
  const row = (grant) => [grant.issuer, grant.holder, listing(grant.purposes, 20), grant.depth ? several(grant.depth, "more step") : "No", grant.state];
  return [
    h("h2", "Follow a request"),
    h("p.lede", `The controller${named(facts, "controller") === "controller" ? "" : `, ${named(facts, "controller")},`} answers to the people whose data this is. It lets processors use that data by signed grants, which some may pass on. A request has to reach every one that holds a model.`),
    journeyBox,
    latest.length > 0 && folded("grants", `Grants (${count(latest.length)})`, table(["From", "To", "For", "May be passed on", "State"], latest.map(row))),
  ];
}

function drawJourney(facts) {
  const request = facts.requests.find((each) => each.id === view.request)
    ?? facts.requests.find((each) => each.history.some(([, state]) => state === "failed")) ?? facts.requests[0];
  const room = document.querySelector("main").clientWidth;
  const width = Math.max(320, Math.min(680, room > 860 ? room * 0.56 : room - 40));
  const key = legend(["line", "Grant"], facts.grants.some((grant) => grant.state !== "active") && ["line.ended", "Grant not in force"], request && ["line.move", "This step"]);
  if (!request) return refill(journeyBox, h("div.panel.alone", drawGraph(facts, width, null, []), key));
  view.request = request.id;
  const timeline = timelineOf(facts, request);
  const [picture, controls, told] = [h("div"), h("div.controls"), h("div.told", { "aria-live": "polite" })];
  const items = timeline.map((entry, place) => h(`li.${entry.tone}`,
    h("button", { id: `step-${place}`, type: "button", tabindex: -1, onclick: () => show(place) }, entry.title), h("p.printed", entry.text)));
  const list = h("ol.timeline", { tabindex: -1 }, items);
  function show(wanted) {
    const place = (view.entry = Math.max(0, Math.min(wanted, timeline.length - 1)));
    refill(picture, drawGraph(facts, width, request, timeline.slice(0, place + 1)));
    refill(told, h(`h3.${timeline[place].tone}`, timeline[place].title), h("p", timeline[place].text));
    refill(controls, h("span.note", `Step ${place + 1} of ${timeline.length}`, h("span.keys", " · use ← and →")),
      button("step-back", "Back", () => show(place - 1), place > 0), button("step-next", "Next step", () => show(place + 1), place < timeline.length - 1));
    items.forEach((item, other) => item.setAttribute("aria-current", other === place ? "step" : "false"));
    list.scrollTop = items[place].offsetTop - list.clientHeight / 2;
  }
  const onkeydown = (event) => {
    const to = { ArrowLeft: view.entry - 1, ArrowRight: view.entry + 1, Home: 0, End: timeline.length }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    show(to);
  };
  const place = facts.requests.indexOf(request);
  const near = facts.requests.slice(Math.max(0, place - 50), place + 50);
  const pick = (id) => {
    [view.request, view.entry] = [id, 0];
    drawJourney(facts);
  };
  show(view.entry);
  return refill(journeyBox,
    h("div.controls.filters", choice("request", "Request", near.map((each) => [each.id, `${person(each)}: ${OUTCOMES[standing(facts, each)][2].toLowerCase()}`]), request.id, pick),
      near.length < facts.requests.length && h("span.note", "Find any other in the list at the top.")),
    h("p.printed", h("strong", person(request))),
    h("div.panel.journey", { onkeydown }, h("div", picture, key), h("div", controls, told, list)));
}
