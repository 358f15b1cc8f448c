// Who could read what.

// For each column, the words for each `what` of facts.could_read. They are given the models that it is limited to.
const READINGS = {
  Records: {
    records: (_, own) => (own ? "Its own people's" : "Everyone's"),
    reports: (_, own) => `Only randomised reports${own ? ", of its own people" : ""}`,
    ids: () => "Only their ids",
    commitments: () => "Only commitments",
    "changed-records": () => "Those of people who are erased, or join later",
  },
  "A single site's sums": { "site-sums": (models) => `Yes, for ${models}` },
  "Totals of all sites": { totals: (models) => `For ${models}`, "totals-but-weights": (models) => `For ${models}, less what gives the weights` },
  "A model's state": {
    state: (models) => `All of ${models}`,
    "state-but-weights": (models) => `All but the weights of ${models}`,
    weights: (models) => `The weights of ${models}`,
    answers: (models) => `Only the answers that teach ${models}`,
  },
};

// A kind with a colon is an import path: someone's own code, which trains on records and gives no sums.
function howTrained(models) {
  const imported = models.filter((model) => model.kind.includes(":"));
  const summed = models.filter((model) => !imported.includes(model)).map((model) => model.name);
  const each = imported.length ? `For ${listing(summed)}, each` : "Each";
  return [
    summed.length > 0 && ` ${each} site adds up its records, and a model's holder, the lead of its training, adds up those sums.`,
    ...imported.map(({ name, sites }) => (sites.length > 1
      ? ` Each site trains ${name} on its own records, and its holder combines their weights.`
      : ` Only ${sites[0]} trains ${name}, and it has all of that model's records for this.`)),
  ].filter(Boolean).join("");
}

section(50, "custody", "Custody", (facts) => {
  if (!facts.could_read.length) return null;
  const [controller, readers] = [named(facts, "controller"), grouped(facts.could_read, (each) => each.party)];
  const { custodians } = facts;
  const escrow = facts.could_read.some((each) => each.what === "escrow");
  const no = () => h("span.note", "No");
  const row = ({ name, role }) => {
    const own = grouped(readers.get(name) ?? [], (each) => each.what);
    const cell = (words) => {
      const said = Object.entries(words).filter(([what]) => own.has(what)).map(([what, say]) => {
        const [{ site }] = own.get(what);
        const telling = what === "site-sums" || (what === "records" && !site);
        return h(`p.${telling ? "telling" : ""}`, say(listing(own.get(what).map((each) => each.model ?? "")), site));
      });
      return said.length ? said : no();
    };
    const opens = own.has("escrow") ? h("p", "What it is handed for an erasure") : name === controller ? h("p", "Keeps it, and cannot open it alone") : no();
    return [[h("strong", name), name !== role && h("p.note", role)], ...Object.values(READINGS).map(cell), ...(escrow ? [opens] : [])];
  };
  const exposed = facts.models.filter((model) => model.exposure && model.sites.length);
  return [
    h("h2", "Who could read what"),
    h("p.lede", custodians.length
      ? `Each site is the custodian of its own file: ${listing(custodians)}. The controller gets commitments, which fix a record without showing it.`
      : "The controller is the custodian: it is given everyone's records, and deals them out to the sites.",
    howTrained(facts.models.filter((model) => model.sites.length)),
    facts.models.some((model) => model.masked) && " The sites hide their sums under masks, which cancel only in the total."),
    exposed.map((model) => h("p.banner.wait", `${model.name}: ${sentence(model.exposure)}`)),
    h("div.panel.readers", table(["Who", ...Object.keys(READINGS), ...(escrow ? ["Escrow"] : [])], [...facts.parties, { name: "operator", role: "operator" }].map(row))),
    h("p.note", "This is what the protocol showed each party in this run, if none of them conspired. Each site knows its own sums too, and whoever has two totals that differ by one site can subtract them. ", escrow
      ? "Escrow is an encrypted copy of each person's records. To retrain or rank, the auditor releases each key to the party that enrolled that person. The controller and the auditor together could open all of it."
      : "No escrow was kept, so the controller has no encrypted copy of the records."),
    h("h3", "What is held now"),
    h("p", heldNow(facts)),
  ];
});
