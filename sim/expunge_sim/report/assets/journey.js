// Stepping through one request on the delegation graph.

Object.assign(view, { request: null, entry: 0 });
const journeyBox = h("div");
let showStep;

requestLinks.push((facts, request) => h("a.follow", {
  id: `follow-${request.id}`, href: "#journey", "aria-label": `Follow ${nameOf(request.person)}`,
  onclick: (event) => {
    event.preventDefault();
    [view.request, view.entry] = [request.id, 0];
    drawJourney(facts).querySelector(".journey").scrollIntoView();
    document.getElementById("step-next").focus({ preventScroll: true });
  },
}, "Follow →"));

section(20, "journey", "Journey", (facts) => [
  h("h2", "Follow a request"),
  h("p.lede", "A request has to reach every processor that holds a model. It goes down the grants by which they may use the data."),
  drawJourney(facts),
]);

// The arrows step whenever the journey is in sight, unless a control has its own use for them.
addEventListener("keydown", (event) => {
  const panel = document.querySelector(".journey");
  if (!panel || event.altKey || event.metaKey || event.ctrlKey || event.shiftKey || event.target.matches?.("input, select")) return;
  const [{ top, bottom }, inside] = [panel.getBoundingClientRect(), panel.contains(event.target)];
  const to = { ArrowLeft: view.entry - 1, ArrowRight: view.entry + 1, ...(inside && { Home: 0, End: Infinity }) }[event.key];
  if (to === undefined || !(inside || (bottom > 0 && top < innerHeight))) return;
  event.preventDefault();
  showStep(to);
});

function drawJourney(facts) {
  const request = facts.requests.find((each) => each.id === view.request)
    ?? facts.requests.find((each) => journeyOf(facts, each).history.some(([, state]) => state === "failed")) ?? facts.requests[0];
  if (!request) return refill(journeyBox, h("div.panel.alone", drawGraph(facts, facts.grants), graphLegend(facts.grants)));
  view.request = request.id;
  const timeline = timelineOf(facts, request);
  const [picture, controls, told] = [h("div.picture"), h("div.controls"), h("div.told", { "aria-live": "polite" })];
  const items = timeline.map((entry, place) => h(`li.${entry.tone}`,
    h("button", { id: `step-${place}`, type: "button", tabindex: -1, onclick: () => showStep(place) }, entry.title), h("p.printed", entry.text)));
  const list = h("ol.timeline", { tabindex: -1 }, items);
  showStep = (wanted) => {
    const place = (view.entry = Math.max(0, Math.min(wanted, timeline.length - 1)));
    const grants = grantsAt(facts, timeline[place].time);
    refill(picture, drawGraph(facts, grants, request, timeline.slice(0, place + 1)), graphLegend(grants, ["line.move", "This step"]));
    refill(told, h(`h3.${timeline[place].tone}`, timeline[place].title), h("p", timeline[place].text));
    refill(controls, h("span.note", `Step ${place + 1} of ${timeline.length}`, h("span.keys", " · use ← and →")),
      button("step-back", "Back", () => showStep(place - 1), place > 0), button("step-next", "Next step", () => showStep(place + 1), place < timeline.length - 1));
    items.forEach((item, other) => item.setAttribute("aria-current", other === place ? "step" : "false"));
    list.scrollTop = items[place].offsetTop - list.clientHeight / 2;
  };
  const place = facts.requests.indexOf(request);
  const near = facts.requests.slice(Math.max(0, place - 50), place + 50);
  const pick = (id) => {
    [view.request, view.entry] = [id, 0];
    drawJourney(facts);
  };
  showStep(view.entry);
  return refill(journeyBox,
    h("div.controls.filters", choice("request", "Request", near.map((each) => [each.id, `${nameOf(each.person)}: ${WORDS.outcomes[each.outcome][2].toLowerCase()}`]), request.id, pick),
      near.length < facts.requests.length && h("span.note", "Find any other in the register.")),
    h("p.printed", h("strong", nameOf(request.person))),
    h("div.panel.journey", picture, h("div", controls, told, list)));
}
