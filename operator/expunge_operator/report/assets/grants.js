// Who may use the data, from whom, for what, and until when.

section(25, "grants", "Grants", (facts) => {
  if (!facts.grants.length) return null;
  const row = (grant) => [grant.issuer, grant.holder, listing(grant.purposes, 20), grant.depth ? several(grant.depth, "more step") : "No", grant.expires ? day(grant.expires) : "Never", grant.state];
  return [
    h("h2", "Who may use the data"),
    h("p.lede", `The controller${named(facts, "controller") === "controller" ? "" : `, ${named(facts, "controller")},`} answers to the people whose data this is. It lets processors use that data by signed grants, which some may pass on.`),
    // A simulation has drawn the graph already, to follow a request on.
    !facts.journeys && h("div.panel.alone", drawGraph(facts, facts.grants), graphLegend(facts.grants)),
    table(["From", "To", "For", "May be passed on", "Expires", "State"], facts.grants.map(row)),
  ];
});
