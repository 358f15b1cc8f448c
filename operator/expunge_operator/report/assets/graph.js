// The delegation graph: the controller on top, and each processor below whoever gave it a grant.

const PERSON = Symbol("the person");
// On a narrow screen the rows are closer, so that the graph fits beside what is said of it.
const ROOMY = { height: 54, row: 108, narrowest: 112, gap: 34, name: 13.5, role: 11.5 };
const COMPACT = { height: 38, row: 62, narrowest: 100, gap: 14, name: 12, role: 10 };
const WIDEST_NODE = 190;

function layOut(facts) {
  const room = document.querySelector("main").clientWidth;
  const width = Math.max(300, Math.min(680, room > 860 ? room * 0.56 : room - 60));
  const node = width < 480 ? COMPACT : ROOMY;
  const depth = new Map([[named(facts, "controller"), 0]]);
  for (const [name, level] of depth) {
    for (const grant of facts.grants) if (grant.issuer === name && !depth.has(grant.holder)) depth.set(grant.holder, level + 1);
  }
  const processors = facts.parties.filter((party) => party.role === "processor").map((party) => party.name);
  const fit = Math.max(3, Math.floor(width / node.narrowest));
  const rows = [[PERSON, named(facts, "controller"), named(facts, "auditor")]];
  for (const [, names] of [...grouped(processors, (name) => depth.get(name) ?? 1)].sort(([a], [b]) => a - b)) {
    for (let start = 0; start < names.length; start += fit) rows.push(names.slice(start, start + fit));
  }
  const slot = width / largest(rows.map((row) => row.length));
  const places = new Map(rows.flatMap((row, level) => row.map((name, place) => (
    [name, { x: width / 2 + (place - (row.length - 1) / 2) * slot, y: 10 + node.height / 2 + level * node.row }]))));
  return { places, node, width, size: Math.min(WIDEST_NODE, slot - node.gap), height: rows.length * node.row };
}

// A path between two boxes' edges. It turns only in the gaps between rows, and so never meets another box.
function route({ places, node, size, width }, from, to) {
  const [a, b, half, gap] = [places.get(from), places.get(to), node.height / 2, node.row - node.height];
  if (!a || !b || a === b) return null;
  const [across, down, boxes] = [Math.sign(b.x - a.x), Math.sign(b.y - a.y), [...places.values()]];
  if (!down) {
    return boxes.some((c) => c.y === a.y && (c.x - a.x) * (b.x - c.x) > 0)
      ? `M${a.x},${a.y + half} C${a.x},${a.y + half + gap * 0.8} ${b.x},${b.y + half + gap * 0.8} ${b.x},${b.y + half + 3}`
      : `M${a.x + (across * size) / 2},${a.y} H${b.x - across * (size / 2 + 2)}`;
  }
  const between = boxes.filter((c) => (c.y - a.y) * (b.y - c.y) > 0);
  const beside = size / 2 + node.gap / 2;
  const lane = [a.x, b.x, ...between.flatMap((c) => [c.x - beside, c.x + beside])]
    .filter((x) => x >= 0 && x <= width && between.every((c) => Math.abs(c.x - x) >= beside - 0.5))
    .sort((x, y) => Math.abs(x - a.x) + 2 * Math.abs(x - b.x) - Math.abs(y - a.x) - 2 * Math.abs(y - b.x) || 0)[0];
  const [start, end] = [a.y + down * half, b.y - down * (half + 3)];
  const turn = (x, y, toX, toY) => `C${x},${(y + toY) / 2} ${toX},${(y + toY) / 2} ${toX},${toY}`;
  if (!between.length) return `M${a.x},${start} ${turn(a.x, start, b.x, end)}`;
  // It keeps off the middle of an edge, where the arrows from the next row come in.
  const [out, into] = [a, b].map((box) => box.x + (Math.sign(lane - box.x) * size) / 3);
  const [first, last] = [start + down * gap, end - down * (gap - 3)];
  return `M${out},${start} ${turn(out, start, lane, first)} V${last} ${turn(lane, last, into, end)}`;
}

const ruler = document.createElement("canvas").getContext("2d");

// Each text as it fits in so many pixels. Where the middle is left out, what tells two texts apart is kept.
function fitted(texts, pixels, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const fits = (text) => ruler.measureText(text).width <= pixels;
  const longest = (make, most) => make(Array.from({ length: most }, (_, less) => most - less).find((kept) => fits(make(kept))) ?? 1);
  const ends = (letters, suffix = "") => longest((kept) => `${letters.slice(0, Math.ceil(kept / 2)).join("")}…${letters.slice(letters.length - Math.floor(kept / 2)).join("")}${suffix}`, Math.min(60, letters.length));
  const short = new Map(unique(texts).map((text) => [text, fits(text) ? text : ends([...text])]));
  const alike = () => [...grouped(short.keys(), (text) => short.get(text)).values()].filter((same) => same.length > 1);
  for (const same of alike()) {
    const all = same.map((text) => [...text]);
    const differs = [...all[0], null].findIndex((letter, place) => all.some((other) => other[place] !== letter));
    // It begins with the word in which they differ, unless that word is long.
    const from = Math.max(differs - 3, all[0].slice(0, differs).lastIndexOf(" ") + 1);
    all.forEach((letters, place) => short.set(same[place], longest((kept) => `…${letters.slice(from, from + kept).join("")}${from + kept < letters.length ? "…" : ""}`, 60)));
  }
  for (const same of alike()) same.forEach((text, place) => short.set(text, ends([...text], ` (${place + 1})`)));
  return short;
}

function graphLegend(grants, ...more) {
  return legend(["line", "Grant"], grants.some((grant) => grant.state !== "active") && ["line.ended", "Grant not in force"], ...more);
}

// With a request, `timeline` has its entries so far, and the last is the one on show.
function drawGraph(facts, grants, request = null, timeline = []) {
  const layout = layOut(facts);
  const [{ node: shape, size }, now] = [layout, timeline.at(-1)];
  const arrow = (kind, from, to, title) => {
    const d = route(layout, from, to);
    return d && svg(`path.edge.${kind}`, { d, "marker-end": `url(#tip-${kind.split(".")[0]})` }, title && svg("title", title));
  };
  const nodes = [...layout.places].map(([name, place]) => {
    const party = facts.parties.find((each) => each.name === name);
    const models = facts.models.filter((model) => model.processor === name && (request || model.state !== "retired")).map((model) => model.name);
    const under = facts.down?.includes(name) ? "is down now" : !party ? "asks" : models.length ? `holds ${models.join(", ")}` : party.role;
    return { name, party, label: party ? name : request ? nameOf(request.person) : "People", under, ...place };
  });
  const labels = fitted(nodes.map((each) => each.label), size - 8, `650 ${shape.name}px`);
  const unders = fitted(nodes.map((each) => each.under), size - 6, `${shape.role}px`);
  const node = ({ name, party, label, under, x, y }) => {
    const judged = [...grouped(timeline.filter((entry) => entry.verdict && entry.at === name), (entry) => entry.model).values()].map((all) => all.at(-1).verdict);
    const failed = request ? judged.includes("failed") : facts.answer.blame.some((failure) => failure.processor === name);
    const mark = WORDS.verdicts[failed ? "failed" : judged.at(-1)];
    const [left, top] = [x - size / 2, y - shape.height / 2];
    return svg(`g.node.${now && now.at === name ? `active.${now.tone}` : ""}.${facts.down?.includes(name) ? "down" : ""}`,
      svg("title", `${label}: ${under}`),
      svg("rect", { x: left, y: top, width: size, height: shape.height, rx: party ? 9 : shape.height / 2 }),
      svg("text.name", { x, y: y - 2, "font-size": shape.name }, labels.get(label)),
      svg("text.role", { x, y: y + shape.role + 2, "font-size": shape.role }, unders.get(under)),
      mark && svg(`g.mark.${mark[0]}`, svg("circle", { cx: left + 4, cy: top, r: 10 }), svg("text", { x: left + 4, y: top + 5 }, mark[1])));
  };
  const tips = ["grant", "move", "good", "bad", "wait", "plain"].map((kind) => svg(`marker.${kind}`,
    { id: `tip-${kind}`, viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: 11, markerHeight: 11, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0,0 L10,5 L0,10z" })));
  return svg("svg.graph", { viewBox: `0 0 ${layout.width} ${layout.height}`, role: "img", "aria-label": "Who gave whom a grant. The table of grants says the same in words." },
    svg("defs", tips),
    grants.map((grant) => arrow(grant.state === "active" ? "grant" : "grant.ended", grant.issuer, grant.holder, `Grant ${grant.grant}: ${grant.state}`)),
    now?.from && arrow(`${now.tone}.now`, now.from, now.at),
    nodes.map(node));
}
