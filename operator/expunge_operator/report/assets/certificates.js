// The certificates, what it takes to check them, and the limits of what they show.

function certificateLines(request) {
  const { certificate, id } = request;
  if (!certificate.stands) return h("p.bad", `Do not rely on this certificate: ${sentence(certificate.problem)}`);
  const checked = certificate.text ? `Signed on ${request.completed}, as entry ${count(certificate.entry)} of the auditor's log. Its signatures were checked when this page was made.`
    : "Not carried in this page, which checked only its entry in the auditor's log.";
  return [
    h("p.note", checked),
    certificate.text && h("p.note.schema", certificate.schemas?.join(" ") ?? "It names no schema."),
    h("code", `expunge verify ${certificate.text ? "" : "certificates/"}${id}.json --trust auditor.pub --log log.txt`),
    certificate.text && button(`save-${id}`, "Save the certificate", () => save(`${id}.json`, certificate.text, "application/json")),
  ];
}

function evidenceButtons({ evidence }) {
  return [
    h("div.controls.actions", button("save-key", "Save auditor.pub", () => save("auditor.pub", evidence.key)),
      evidence.log ? button("save-log", "Save log.txt", () => save("log.txt", evidence.log)) : h("span.note", "The auditor's log could not be had.")),
    h("p.note", "A certificate is checked with the auditor's key and its signed log. The log shows revocations only up to the time of this page. The key here is the operator's copy, so anyone who doubts the operator should get it from the auditor."),
  ];
}

section(80, "certificates", "Certificates", (facts) => {
  const certified = facts.requests.filter((request) => request.certificate).reverse();
  const model = (found) => h("p", pill(WORDS.verdicts[found.verdict]), ` ${found.model} at ${found.processor}`,
    [...MATCHED, "inconclusive"].includes(found.verdict) && found.guarantee && h("span.note", `, ${found.guarantee}`));
  const card = (request) => h(`div.card.certificate.${request.certificate.stands ? "" : "rejected"}`,
    h("h3", nameOf(request.person), request.correction && h("span.note", " · a correction")),
    request.person.purposes.some((purpose) => purpose.again && request.purposes.includes(purpose.name)) && h("p.note", "They have consented again since, which this certificate says nothing of."),
    request.certificate.stands && request.findings.map(model), certificateLines(request));
  return [
    h("h2", "Certificates"),
    h("p.lede", certified.length ? "The auditor signs one only when every model is settled. It names nobody. Anyone can check it, with no service running, by the command shown." : "None stands. The auditor signs one only when every model is settled."),
    certified.length > 0 && [evidenceButtons(facts), paged("certificates", certified, 6, (page) => h("div.cards", page.map(card)))],
    h("h3", "What a certificate cannot show"),
    h("ul.limits", [
      "That no party kept a secret copy. Backups and old disks are out of the auditor's sight.",
      facts.custodians.length > 0 && "That a site has removed the person from its own file, or that the file was true.",
      "That the people who remain are safe. A model still holds something of each of them.",
      "That nobody can tell who left. Noise hides the change in a model's answers, but not always an unusual person in a small table.",
      facts.models.some((each) => each.guarantee === "retrained") && "That a retrained model's answers from before and after give nothing away. Such a model is served without noise.",
      "That customers get what the auditor gets. Each customer's own check shows that, and a false answer revokes the certificate.",
      "That the controller and the auditor did not conspire with a processor.",
      "That the law was met. It is technical evidence, and not legal advice.",
    ].map((text) => text && h("li", text))),
  ];
});
