// Every call between the parties, as a sequence diagram that is read a page at a time.

const OUTSIDE = "Outside";
const MESSAGES_A_PAGE = 15;

view.between = "";

section(70, "messages", "Messages", (facts) => {
  const [box, meanings] = [h("div"), facts.custodians.length ? CALLS : CALLS_WITH_RECORDS];
  const lanes = [OUTSIDE, ...facts.parties.map((party) => party.name)];
  const lane = (name) => Math.max(0, lanes.indexOf(name, 1));
  const centre = (name) => (lane(name) + 0.5) / lanes.length;
  const calls = facts.messages.map(([time, ...said]) => {
    const [from, to, method, outcome] = said.map((place) => facts.terms[place]);
    return { time, from, to, method, outcome, troubled: outcome !== "OK" };
  });
  const faults = facts.faults.map((fault) => ({ time: fault.time, troubled: true, ...mishap(facts, fault) }));
  const all = [...calls, ...faults].sort((a, b) => a.time - b.time);
  const row = (entry) => {
    const tone = entry.tone ?? (entry.troubled ? "bad" : "move");
    const [from, to] = [centre(entry.from ?? entry.party), centre(entry.to ?? entry.party)];
    const shape = from === to ? "spot" : from < to ? "arrow.right" : "arrow.left";
    const words = entry.text ?? [h("strong", entry.from), ` ${meanings[entry.method] ?? entry.method}`, h("span.note", ` → ${entry.to}`),
      entry.troubled && h("span.bad", ` (${spoken(entry.outcome)})`)];
    return h(`li.${entry.text ? `fault.${tone}` : ""}`, { title: entry.method }, h("span.note.when", seconds(entry.time)), h("span.said", words),
      h("span.lanes", { "aria-hidden": "true", style: { backgroundSize: `${share(1 / lanes.length)} 100%` } },
        h(`span.${shape}.${tone}`, { style: { left: share(Math.min(from, to)), width: share(Math.abs(from - to)) } })));
  };
  const heads = () => h("li.heads", { "aria-hidden": "true" }, h("span"), h("span"), h("span.names", lanes.map((name) => h("span", { title: name }, name))));
  let pages, shown;
  const draw = () => {
    const party = view.between.startsWith("party:") ? view.between.slice(6) : null;
    shown = all.filter((entry) => (party === null ? !view.between || entry.troubled : [entry.from, entry.to, entry.party].includes(party)));
    pages = paged("messages", shown, MESSAGES_A_PAGE, (page) => h("ol.sequence", heads(), page.map(row)));
    refill(box, shown.length ? pages : h("p.note", "There are none."));
  };
  const jump = () => {
    const began = journeyOf(facts, { id: view.request }).history[0]?.[0] ?? 0;
    pages.turn?.(Math.floor(Math.max(0, shown.findLastIndex((entry) => entry.time <= began)) / MESSAGES_A_PAGE));
  };
  const narrow = (value) => {
    [view.between, view.pages.messages] = [value, 0];
    draw();
  };
  draw();
  const options = [["", "Every message"], ["trouble", "Faults and refusals"], ...facts.parties.map(({ name }) => [`party:${name}`, `To or from ${name}`])];
  return [
    h("h2", "Every message"),
    h("p.lede", `The parties share nothing but messages. They recorded ${count(calls.length)}, of which ${count(calls.filter((call) => call.troubled).length)} ended in an error or a refusal. Questions put to a model are never recorded.`),
    h("div.controls.filters", choice("between", "Show", options, view.between, narrow), facts.requests.length > 0 && button("jump", "Go to the request followed above", jump)),
    h("div.panel", box),
    folded("story", "The run as it was narrated", paged("story", facts.story, 40, (page) => h("ol.story", page.map(([time, text]) => h("li", h("span.note.when", seconds(time)), h("span", text)))))),
  ];
});
