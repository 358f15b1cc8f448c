// Drawing the page, and keeping it current when it is served live.

const SECTIONS = [
  ["answer", "Answer", answerSection], ["journey", "Journey", journeySection], ["audits", "Audits", auditsSection],
  ["attacks", "Attacks", attacksSection], ["custody", "Custody", custodySection], ["models", "Models", modelsSection],
  ["messages", "Messages", messagesSection], ["certificates", "Certificates", certificatesSection],
];
const root = document.documentElement;
let current;

function drawPage(facts) {
  current = facts;
  facts.rejected = new Set(facts.certificates.filter((each) => each.problem).map((each) => each.request));
  const focused = document.activeElement?.id;
  const drawn = SECTIONS.map(([id, title, draw]) => [id, title, draw(facts)]).filter(([, , content]) => content);
  refill(document.querySelector("nav"), drawn.map(([id, title]) => h("a", { id: `to-${id}`, href: `#${id}` }, title)));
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

// The server answers 204 while nothing new has been recorded.
async function watch() {
  const pulse = document.getElementById("pulse");
  try {
    const reply = await fetch(`facts.json?since=${current.stamp}`);
    if (reply.status !== 204) drawPage(await reply.json());
    setTimeout(watch, 1000);
  } catch {
    pulse.className = "pill plain";
    pulse.textContent = "Stopped";
  }
}

// Paper has no buttons, so it gets the request's last entry, longer lists, and everything unfolded.
let onScreen;
addEventListener("beforeprint", () => {
  onScreen = { ...view };
  Object.assign(view, { entry: Infinity, pages: {}, printing: true });
  drawPage(current);
});
addEventListener("afterprint", () => {
  Object.assign(view, onScreen);
  drawPage(current);
});

let drawnAt = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnAt) drawJourney(current);
  drawnAt = innerWidth;
});

offerThemes();
drawPage(JSON.parse(document.getElementById("facts").textContent));
if ("live" in root.dataset) watch();
