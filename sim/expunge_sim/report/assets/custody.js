// Who held which data when.

const LONGEST_GAP = 0.25;
const MOST_TICKS = 120;

section(51, "custody", "Custody", (facts) => {
  if (!facts.custody.length) return null;
  const thinned = (times) => times.filter((_, place) => place % Math.ceil(times.length / MOST_TICKS) === 0);
  const firstRequest = facts.requests[0] && journeyOf(facts, facts.requests[0]).history[0]?.[0];
  const moments = unique([facts.custody.map((span) => [span.from, span.until, thinned(span.versions)]), firstRequest].flat(3)).filter((time) => time != null).sort((a, b) => a - b);
  // Long pauses are shortened, or the brief moments in which a site has records could not be seen.
  let reach = 0;
  const places = new Map(moments.map((time, place) => [time, (reach += place && Math.min(LONGEST_GAP, time - moments[place - 1]))]));
  const at = (time) => (time === null ? 1 : (0.95 * places.get(time)) / (reach || 1));
  const titles = { file: "Its own file", records: "Raw records", commitments: "Commitments", escrow: "Escrow", model: "Model:", snapshot: "Snapshot:" };
  const title = (span) => (titles[span.what].endsWith(":") ? `${titles[span.what]} ${span.model}` : titles[span.what]);
  const atSites = facts.custodians.length > 0;
  const bar = (span) => {
    const [left, width] = [at(span.from), at(span.until) - at(span.from)];
    const told = `${span.count ? `${several(span.count, span.model ? "record" : "person", span.model ? "records" : "people")}, from` : "From"} ${seconds(span.from)}`
      + (span.until === null ? "; still held" : ` until ${seconds(span.until)}`) + (span.versions.length ? `; replaced ${several(span.versions.length, "time")}` : "");
    return [
      h(`span.span.${span.what}.${span.until === null ? "open" : ""}`, { role: "img", "aria-label": told, title: told, style: { left: share(left), width: share(width) } }),
      thinned(span.versions).map((time) => h("span.tick", { style: { left: share(at(time)) } })),
    ];
  };
  const asked = () => firstRequest && h("span.moment", { style: { left: share(at(firstRequest)) } });
  const lanes = facts.parties.map(({ name }) => {
    const things = grouped(facts.custody.filter((span) => span.party === name), title);
    return things.size > 0 && h("div.holder", h("strong", name), h("div", [...things].map(([thing, spans]) => h("div.plot", h("span.note", thing), h("span.track", spans.map(bar), asked())))));
  });
  return [
    h("h2", "Who held what, and when"),
    h("p.lede", atSites ? "Each site encodes its file as raw records, which are needed only for training and the seal. The file is the site's own, and no erasure changes it. "
      : "Raw records are needed only for training and the seal. ", "Each erasure replaces a model and destroys the version before it, because the difference between the two would give the person away."),
    h("div.panel", lanes, legend(atSites && ["file", "A site's file"], ["records", "Raw records"], atSites && ["commitments", "Commitments"], facts.custody.some((span) => span.what === "escrow") && ["escrow", "Escrow"], ["model", "Model"], ["snapshot", "Auditor's snapshot"], ["cut", "Old version destroyed"], firstRequest && ["dashed", "First request"])),
    h("p.note", "Time runs left to right, with pauses shortened. A bar that reaches the right edge is still held. This is each party's own account."),
  ];
});
