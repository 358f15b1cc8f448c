// What a simulation's journals record, in plain language.

const seconds = (value) => `${value.toFixed(2)} s`;

const AUDITS = {
  q1: "looks inside the model",
  q2: "puts secret questions to the model, as a customer would",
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
  ChangeModel: "orders a change to a model", PlaceHold: "places a legal hold", LiftHold: "lifts a legal hold",
  ExtendDeadline: "extends a deadline", ExerciseRight: "uses a right", RankSubjects: "asks for a ranking",
  ReleaseKeys: "asks for the keys of escrow", ConvertEscrow: "has old escrow put under keys", FindLacks: "asks whose records are missing",
  GetWeights: "asks for the served weights", ScoreHarms: "has each person's harm scored",
  Rank: "has subjects ranked", Dispute: "disputes an answer", GetDraws: "asks for a version's noise",
  ListSubjects: "asks who is in the file", DraftSchema: "asks for a draft of the schema", CommitRecords: "asks for commitments to records",
  CheckCustody: "asks on what terms it keeps records", DraftSettings: "has a model's settings drafted", Prepare: "asks for a key for masks",
  EndRounds: "ends the rounds of training", AnswerSums: "asks for masked sums, for a seal", SupplyRecords: "has records encrypted to the auditor",
  ExportPart: "has records written out for their subject",
  DestroyRecords: "has an erased person's records destroyed", DropRecords: "has the raw records deleted", FindParts: "asks whose records it has",
  RetrainModel: "orders a model to be retrained", RequestCorrection: "asks for a correction",
  ProposeSchema: "proposes a new schema", StageRecords: "sends records under the new schema",
  EncodeRecords: "has records encoded by the new schema", SwitchSchema: "puts the new schema in force",
  EvaluateModel: "asks for a model's accuracy", Evaluate: "has a model measured on held-out people", Lend: "borrows the weights, to measure them",
};

// Where the controller is the custodian, these calls carry records.
const CALLS_WITH_RECORDS = { ...CALLS, Enrol: "gives consent and records", Deliver: "sends training records" };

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
    return { party, tone: "bad", verdict: "failed", model: fault.model, text: `A later check of ${fault.model} fails: ${sentence(fault.reason)} ${revoked} revoked.` };
  }
  if (fault.event === "log-rewritten") return { party: fault.by, tone: "bad", text: `${fault.by} finds that the auditor's log was rewritten.` };
  if (fault.by !== null) return { party: fault.by, tone: "bad", text: `${fault.by} meets an unexpected error (${fault.type}).` };
  const { party } = fault;
  const mended = ["start", "repair"].includes(fault.fault);
  const what = FAULTS[fault.fault] ?? `meets a fault: ${spoken(fault.fault)}`;
  return { party, tone: mended ? "plain" : "wait", text: `${party} ${what}.` };
}
