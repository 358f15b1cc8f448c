// The protocol's words, and numbers, in plain language.

const count = (value) => value.toLocaleString("en");
const several = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
const percent = (value, digits = 1) => `${(value * 100).toFixed(digits)}%`;
const seconds = (value) => `${value.toFixed(2)} s`;
const spoken = (code) => code.toLowerCase().replace(/[-_]/g, " ");
const sentence = (text) => (text ? text.replace(/\.?$/, ".") : "");
const shortened = (text, most) => ([...text].length > most ? `${[...text].slice(0, most - 1).join("")}…` : text);
const person = (request) => (request.subject === null ? `Request ${request.id.slice(0, 8)}` : `Subject ${request.subject}`);

function listing(names, most = 6) {
  const shown = names.length > most ? [...names.slice(0, most - 1), `${count(names.length - most + 1)} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

// A relative error, as a share of the change that was due.
function errorOf(value) {
  if (value === 0) return "zero";
  if (value >= 1e-4) return `${count(Number((value * 100).toPrecision(2)))}%`;
  const [size, name] = [[1e15, "quadrillion"], [1e12, "trillion"], [1e9, "billion"], [1e6, "million"], [1e3, "thousand"]]
    .find(([unit]) => 1 / value >= unit);
  return `1 part in ${count(Number((1 / value / size).toPrecision(1)))} ${name}`;
}

// A word's tone, sign, label and meaning. The sign is there so that colour never speaks alone.
const OUTCOMES = {
  erased: ["good", "✓", "Forgotten"],
  waiting: ["wait", "…", "Waiting"],
  refused: ["plain", "–", "Refused"],
  failed: ["bad", "✕", "Failed", "The evidence does not match, so there is no certificate."],
  verified: ["good", "✓", "Verified", "The auditor worked out the change itself, and the model matches."],
  attested: ["good", "✓", "Attested", "The auditor checked the change. It took on trust the noise, or the given input, that the rest of the model comes from."],
  "step-applied": ["wait", "≈", "Step applied", "The auditor checked that the network took one influence step. That does not show how much of the person is left."],
  inconclusive: ["wait", "≈", "Too small to measure", "The person's effect on the answers was below rounding error. The rest of the model's memory was checked, and matches."],
  retired: ["plain", "∅", "Model destroyed", "The model was destroyed instead, and no longer answers."],
  "not-in-model": ["plain", "–", "Not in this model", "The model does not hold this person."],
  "not-covered": ["wait", "?", "Not covered", "Nothing was taken out. The model is built on weights, centres, a start or public records that may come from this person."],
};

// The verdicts on a change that was as the auditor worked it out, and on a model with nothing to take out.
const MATCHED = ["verified", "attested", "step-applied"];
const UNAUDITED = ["not-in-model", "not-covered"];

function pill(word, text) {
  const [tone, sign, label] = OUTCOMES[word];
  return h(`span.pill.${tone}`, { title: text && label }, h("span", { "aria-hidden": "true" }, `${sign} `), text ?? label,
    text && h("span.unseen", `: ${label}`));
}

const GUARANTEES = {
  exact: "After an erasure it is the model that training without the person would have given.",
  partial: "An erasure is exact for the sums. The given centres or start keep whatever they learnt from anyone.",
  private: "An erasure is exact for one part. The other part was learnt with noise, which limits what it can hold of anyone.",
  approximate: "An erasure moves it toward where training without the person would have put it. A trace remains, small in a linear model and of unknown size in a network, from which someone who knows all the other records can sometimes rebuild the person's.",
};

const AUDITS = {
  q1: "looks inside the model",
  q2: "puts secret questions to the model, as a customer would",
};

const GROUNDS = {
  "no-longer-necessary": "the data is no longer needed",
  "consent-withdrawn": "consent was withdrawn",
  objection: "the person objected",
  unlawful: "the processing was unlawful",
  "legal-obligation": "the law requires it",
  child: "the data is a child's",
};

const CALLS = {
  Enrol: "gives consent", RequestErasure: "asks to be forgotten", OrderErasure: "orders an erasure",
  IssueGrant: "asks for a grant", AcceptGrant: "hands over a grant", Delegate: "asks for a grant to be passed on",
  AuthoriseGrant: "asks leave to pass a grant on", RevokeGrant: "revokes a grant", CreateModel: "orders a model",
  Deliver: "says whom to train on", Train: "starts training", Exchange: "asks for a round of training",
  Release: "has a training's records dropped", SealModel: "asks for a seal", AnswerSeal: "tests the model against the records",
  DeleteRecords: "has the raw records deleted", CheckRecords: "has the person's records checked",
  OpenChange: "announces a change", Apply: "passes on an order", AuditChange: "asks for an audit",
  Show: "inspects the model", Copy: "copies the model", Certify: "asks for a certificate",
  Notify: "gives notice of an erasure", CheckLog: "has the log checked", Recheck: "asks for a re-check",
  RetrainModel: "orders a model to be retrained",
  ChangeModel: "orders a change to a model", PlaceHold: "places a legal hold", LiftHold: "lifts a legal hold",
  ExtendDeadline: "extends a deadline", ExerciseRight: "uses a right", RankSubjects: "asks for a ranking",
  Rank: "has subjects ranked", Dispute: "disputes an answer", GetDraws: "asks for a version's noise",
  ListSubjects: "asks who is in the file", DraftSchema: "asks for a draft of the schema", CommitRecords: "asks for commitments to records",
  CheckCustody: "asks on what terms it keeps records", DraftSettings: "has a model's settings drafted", Prepare: "asks for a key for masks",
  EndRounds: "ends the rounds of training", AnswerSums: "asks for masked sums, for a seal", SupplyRecords: "has records encrypted to the auditor",
  DestroyRecords: "has an erased person's records destroyed", DropRecords: "has the raw records deleted", FindParts: "asks whose records it has",
  EvaluateModel: "asks for a model's accuracy", Evaluate: "has a model measured on held-out people", Lend: "borrows the weights, to measure them",
};

// Where the controller is the custodian, these calls carry records.
const CALLS_WITH_RECORDS = { ...CALLS, Enrol: "gives consent and records", Deliver: "sends training records" };

// The sites that are the custodians of their own files.
const custodiansOf = (facts) => facts.custody.filter((span) => span.what === "file").map((span) => span.party);

const FAULTS = {
  kill: "is killed", stop: "is stopped", start: "is started again", repair: "is repaired, and is honest from now on",
  pause: "freezes for a moment", "lost-reply": "answers, but its answer is lost", duplicate: "gets the same message twice",
  partition: "is cut off from the network", "full-disk": "finds its disk full",
  restore: "is restored from a backup", damage: "has a file damaged",
};

// An entry of facts.faults, as the party that it befell, a tone and a sentence.
function mishap(facts, fault) {
  if (fault.event === "lapse") {
    const party = facts.models.find((model) => model.name === fault.model)?.processor;
    const revoked = several(fault.revoked, "certificate is", "certificates are");
    return { party, tone: "bad", text: `A later check of ${fault.model} fails: ${sentence(fault.reason)} ${revoked} revoked.` };
  }
  if (fault.event === "log-rewritten") return { party: fault.by, tone: "bad", text: `${fault.by} finds that the auditor's log was rewritten.` };
  if (fault.by !== null) return { party: fault.by, tone: "bad", text: `${fault.by} meets an unexpected error (${fault.type}).` };
  const { party } = fault;
  const mended = ["start", "repair"].includes(fault.fault);
  const what = FAULTS[fault.fault] ?? `meets a fault: ${spoken(fault.fault)}`;
  return { party, tone: mended ? "plain" : "wait", text: `${party} ${what}.` };
}

const named = (facts, role) => facts.parties.find((party) => party.role === role).name;
