// Drawing the page: all of it, one section for printing, or the person whom its address names.

const root = document.documentElement;

function takeFacts(facts) {
  WORDS = facts.words;
  for (const person of facts.people) for (const request of person.requests) request.person = person;
  facts.requests = facts.people.flatMap((person) => person.requests).sort((a, b) => a.position - b.position);
  view.facts = facts;
  drawPage();
}

function drawPage() {
  const [{ facts }, wanted, focused] = [view, wantedPerson(), document.activeElement?.id];
  const parts = sections.filter(({ id }) => !view.only || id === view.only).sort((a, b) => a.place - b.place);
  const drawn = wanted !== null ? [["person", "One person", personView(facts, wanted)]]
    : [...grouped(parts, ({ id }) => id)].map(([id, same]) => [id, same[0].title, present(same.map(({ draw }) => draw(facts)))]).filter(([, , content]) => content.length);
  refill(document.querySelector("nav"), wanted === null && drawn.map(([id, title]) => h("a", { id: `to-${id}`, href: `#${id}` }, title)));
  refill(document.querySelector("main"), drawn.map(([id, title, content]) => h("section", { id, "aria-label": title }, content)));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function offerThemes() {
  const toggle = document.getElementById("theme");
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const set = (wanted) => {
    root.dataset.theme = wanted ? "dark" : "light";
    toggle.setAttribute("aria-pressed", wanted);
  };
  toggle.addEventListener("click", () => set(root.dataset.theme !== "dark"));
  dark.addEventListener("change", () => set(dark.matches));
  set(dark.matches);
}

function printOnly(id) {
  view.only = id;
  print();
}

// Paper has no buttons, so it gets the request's last entry, longer lists, and everything unfolded.
let onScreen;
addEventListener("beforeprint", () => {
  if (view.printing) return;
  onScreen = { entry: view.entry, pages: view.pages, printing: false, only: null };
  Object.assign(view, { entry: Infinity, pages: {}, printing: true, scrolled: scrollY });
  drawPage();
});
addEventListener("afterprint", () => {
  Object.assign(view, onScreen);
  drawPage();
  scrollTo(0, view.scrolled);
});

addEventListener("hashchange", () => {
  if (wantedPerson() === null && !document.getElementById("person")) return;
  drawPage();
  (document.getElementById(location.hash.slice(1)) ?? root).scrollIntoView();
});

let drawnAt = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnAt) drawPage();
  drawnAt = innerWidth;
});

offerThemes();
takeFacts(JSON.parse(document.getElementById("facts").textContent));
