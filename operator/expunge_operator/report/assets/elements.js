// Making elements. Text only ever enters the page as a text node or an attribute's value.

// What the reader has chosen. It outlasts a redraw.
const view = { facts: null, pages: {}, open: {}, printing: false, only: null };

// Each script adds its sections. `draw` is given the facts, and parts that have one id share a section.
const sections = [];
const section = (place, id, title, draw) => sections.push({ place, id, title, draw });
// Each is given the facts and a request, and makes a link for its entry in the register.
const requestLinks = [];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter((child) => child);

// make("p.note", {id: "x"}, "text"), with or without the attributes.
const maker = (create) => (selector, ...rest) => {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(create(tag), { class: classes.join(" ").trim() || null, ...attributes }, rest);
};
const h = maker((tag) => document.createElement(tag));
const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

// Swap a node's content, and keep the keyboard's place if it was on something with an id.
function refill(node, ...children) {
  const { id, selectionStart } = document.activeElement ?? {};
  node.replaceChildren(...present(children));
  const again = id && document.getElementById(id);
  if (again && again !== document.activeElement) {
    again.focus({ preventScroll: true });
    if (selectionStart != null) again.setSelectionRange(selectionStart, selectionStart);
  }
  return node;
}

function table(headings, rows) {
  const cell = (content, place) => h("td", { "data-label": headings[place] }, h("div", content));
  return h(
    "table",
    h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", rows.map((cells) => h("tr", cells.map(cell)))),
  );
}

// A button that can be switched off without dropping the keyboard's focus.
function button(id, text, act, enabled = true) {
  return h("button", { id, type: "button", "aria-disabled": String(!enabled), onclick: () => enabled && act() }, text);
}

// Only one page of a list is ever in the document, which keeps a long run quick.
function paged(name, items, onScreen, draw, whole = false) {
  const [box, size] = [h("div"), whole ? items.length : view.printing ? 10 * onScreen : onScreen];
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  box.turn = (wanted) => {
    const page = (view.pages[name] = Math.max(0, Math.min(wanted, last)));
    const [start, end] = [page * size, Math.min(items.length, (page + 1) * size)];
    const go = (text, to, enabled) => button(`${name}-${text}`, text, () => box.turn(to), enabled);
    const pager = h(
      "div.controls",
      h("span.note", view.printing ? `Only the first ${count(end)} of ${count(items.length)} are printed.` : `${count(start + 1)} to ${count(end)} of ${count(items.length)}`),
      go("First", 0, page > 0), go("Previous", page - 1, page > 0),
      go("Next", page + 1, page < last), go("Last", last, page < last),
    );
    return refill(box, draw(items.slice(start, end)), last > 0 && pager);
  };
  return box.turn(view.pages[name] ?? 0);
}

function choice(id, label, options, chosen, act) {
  const entries = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", label, h("select", { id, onchange: (event) => act(event.target.value) }, entries));
}

function folded(id, summary, ...content) {
  const ontoggle = (event) => (view.open[id] = event.target.open);
  return h("details", { open: view.printing || (view.open[id] ?? false), ontoggle: view.printing ? null : ontoggle }, h("summary", { id }, summary), content);
}

function save(name, text, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// The scale under a group of bars: each tick is a share of their width, and its label.
function axis(ticks) {
  return h("div.axis", { "aria-hidden": "true" }, ticks.map(([at, text]) => h("span", { style: { left: share(at) } }, text)));
}

const share = (value) => `${Math.max(0, Math.min(1, value)) * 100}%`;

function meter(value, tone = "plain") {
  return h("span.meter", { "aria-hidden": "true" }, h(`span.${tone}`, { style: { width: share(value) } }));
}

function legend(...entries) {
  return h("ul.legend", present(entries.map((entry) => entry && h("li", h(`span.key.${entry[0]}`), entry[1]))));
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

const unique = (items) => [...new Set(items)];
const largest = (values, floor = 0) => values.reduce((most, value) => Math.max(most, value), floor);
