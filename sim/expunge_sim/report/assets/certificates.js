// The certificates, and the limits of what they show.

function certificatesSection(facts) {
  const checked = new Map(facts.certificates.map((certificate) => [certificate.request, certificate]));
  const certified = facts.requests.filter((request) => request.certificate).reverse();
  const save = (request, text) => () => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    h("a", { href, download: `${request.id}.json` }).click();
    URL.revokeObjectURL(href);
  };
  const card = (request) => {
    const found = checked.get(request.id);
    const models = request.verdicts.map((verdict) => {
      const guarantee = facts.models.find((model) => model.name === verdict.model)?.guarantee;
      return h("p", pill(verdict.verdict), ` ${verdict.model} at ${verdict.processor}`, [...MATCHED, "inconclusive"].includes(verdict.verdict) && guarantee && h("span.note", `, ${guarantee}`));
    });
    return h(`div.card.certificate.${found?.problem ? "rejected" : ""}`,
      h("h3", person(request)),
      found?.problem ? h("p.bad", `Do not rely on this certificate: ${sentence(found.problem)}`) : models,
      h("p.note", found?.text ? `Signed on ${found.signed}, as entry ${count(found.entry)} of the auditor's log. Its signatures were checked when this page was made.` : !found && "Not carried in this page, and not checked by it."),
      found?.text && h("p.note.schema", found.schemas.join(" ") || "It names no schema."),
      h("code", `expunge verify ${request.certificate} --trust auditor.pub --log log.txt`),
      found?.text && button(`save-${request.id}`, "Save the certificate", save(request, found.text)));
  };
  return [
    h("h2", "Certificates"),
    h("p.lede", certified.length ? "The auditor signs one only when every model is settled. It names nobody. Anyone can check it, with no service running, by the command shown, from the run's folder." : "None stands. The auditor signs one only when every model is settled."),
    certified.length > 0 && paged("certificates", certified, 6, (page) => h("div.cards", page.map(card))),
    h("h3", "What a certificate cannot show"),
    h("ul.limits", [
      "That no party kept a secret copy. Backups and old disks are out of the auditor's sight.",
      custodiansOf(facts).length > 0 && "That a site has removed the person from its own file, or that the file was true.",
      "That the people who remain are safe. A model still holds something of each of them.",
      "That nobody can tell who left. Noise hides the change in a model's answers, but not always an unusual person in a small table.",
      "That customers get what the auditor gets. Each customer's own check shows that, and a false answer revokes the certificate.",
      "That the controller and the auditor did not conspire with a processor.",
      "That the law was met. It is technical evidence, and not legal advice.",
    ].map((text) => text && h("li", text))),
  ];
}
