// The delegation graph: the controller on top, and each processor below whoever gave it a grant.

const NODE = { height: 54, row: 112, narrowest: 112, widest: 190 };
const PERSON = Symbol("the person");

function layOut(facts, width) {
  const depth = new Map([[named(facts, "controller"), 0]]);
  for (const grant of facts.grants) {
    if (!depth.has(grant.holder)) depth.set(grant.holder, (depth.get(grant.issuer) ?? 0) + 1);
  }
  const processors = facts.parties.filter((party) => party.role === "processor").map((party) => party.name);
  const fit = Math.max(3, Math.floor(width / NODE.narrowest));
  const rows = [[PERSON, named(facts, "controller"), named(facts, "auditor")]];
  for (const [, names] of [...grouped(processors, (name) => depth.get(name) ?? 1)].sort(([a], [b]) => a - b)) {
    for (let start = 0; start < names.length; start += fit) rows.push(names.slice(start, start + fit));
  }
  const slot = width / largest(rows.map((row) => row.length));
  const size = Math.min(NODE.widest, slot - (width < 480 ? 16 : 34));
  const places = new Map(rows.flatMap((row, level) => row.map((name, place) => (
    [name, { x: width / 2 + (place - (row.length - 1) / 2) * slot, y: 36 + level * NODE.row }]))));
  return { places, size, height: rows.length * NODE.row - 30 };
}

// A path between two boxes' edges. It bends around a box that it would otherwise cross.
function route(layout, from, to) {
  const [a, b, half] = [layout.places.get(from), layout.places.get(to), NODE.height / 2];
  if (!a || !b || a === b) return null;
  const [across, down] = [Math.sign(b.x - a.x), Math.sign(b.y - a.y)];
  const crossed = [...layout.places.values()].some((c) => (down
    ? (c.y - a.y) * (b.y - c.y) > 0 && Math.abs(c.x - a.x - ((b.x - a.x) * (c.y - a.y)) / (b.y - a.y)) < layout.size / 2 + 8
    : c.y === a.y && (c.x - a.x) * (b.x - c.x) > 0));
  if (!down && crossed) return `M${a.x},${a.y + half} C${a.x},${a.y + half + 44} ${b.x},${b.y + half + 44} ${b.x},${b.y + half + 3}`;
  if (!down) return `M${a.x + (across * layout.size) / 2},${a.y} H${b.x - across * (layout.size / 2 + 2)}`;
  const [start, end] = [a.y + down * half, b.y - down * (half + 3)];
  if (!crossed) return `M${a.x},${start} C${a.x},${(start + end) / 2} ${b.x},${(start + end) / 2} ${b.x},${end}`;
  const side = -across || 1;
  const edge = b.x + side * (layout.size / 2 + 3);
  return `M${a.x},${start} C${a.x},${start + down * 40} ${edge + side * 90},${b.y} ${edge},${b.y}`;
}

// `timeline` has the entries so far. The last is the one on show.
function drawGraph(facts, width, request, timeline) {
  const layout = layOut(facts, width);
  const now = timeline.at(-1);
  const arrow = (kind, from, to, title) => {
    const d = route(layout, from, to);
    return d && svg(`path.edge.${kind}`, { d, "marker-end": `url(#tip-${kind.split(".")[0]})` }, title && svg("title", title));
  };
  const grants = [...grouped(facts.grants.filter((grant) => !now || grant.time <= now.time), (grant) => grant.grant).values()].map((all) => all.at(-1));
  const node = ([name, { x, y }]) => {
    const party = facts.parties.find((each) => each.name === name);
    const models = facts.models.filter((model) => model.processor === name).map((model) => model.name);
    const label = party ? name : request ? person(request) : "People";
    const under = !party ? "asks" : models.length ? `holds ${models.join(", ")}` : party.role;
    const judged = [...grouped(timeline.filter((entry) => entry.verdict && entry.at === name), (entry) => entry.model).values()].map((all) => all.at(-1).verdict);
    const mark = OUTCOMES[judged.includes("failed") ? "failed" : judged.at(-1)];
    const active = now && [now.at, now.from].includes(name);
    const [left, top] = [x - layout.size / 2, y - NODE.height / 2];
    return svg(`g.node.${active && now.at === name ? `active.${now.tone}` : ""}`,
      svg("title", `${label}: ${under}`),
      svg("rect", { x: left, y: top, width: layout.size, height: NODE.height, rx: party ? 9 : 27 }),
      svg("text.name", { x, y: y - 3 }, shortened(label, Math.floor(layout.size / 7.6))),
      svg("text.role", { x, y: y + 15 }, shortened(under, Math.floor(layout.size / 6.2))),
      mark && svg(`g.mark.${mark[0]}`, svg("circle", { cx: left + layout.size - 5, cy: top + 2, r: 11 }), svg("text", { x: left + layout.size - 5, y: top + 7 }, mark[1])));
  };
  const tips = ["grant", "move", "good", "bad", "wait", "plain"].map((kind) => svg(`marker.${kind}`,
    { id: `tip-${kind}`, viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: 11, markerHeight: 11, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0,0 L10,5 L0,10z" })));
  return svg("svg.graph", { viewBox: `0 0 ${width} ${layout.height}`, role: "img", "aria-label": "Who gave whom a grant. The table of grants says the same in words." },
    svg("defs", tips),
    grants.map((grant) => arrow(grant.state === "active" ? "grant" : "grant.ended", grant.issuer, grant.holder, `Grant ${grant.grant}: ${grant.state}`)),
    now?.from && arrow(`${now.tone}.now`, now.from, now.at),
    [...layout.places].map(node));
}
