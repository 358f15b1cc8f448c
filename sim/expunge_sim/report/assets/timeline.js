// One request's timeline: each hop, grant, verdict and fault. `from` and `at` place it on the graph.

const ORDERS = { erase: "take this person out of the model", follow: "make a fresh copy, without this person, of the model", replace: "serve a new training, without this person, of the model", rectify: "correct this person's records in the model", retire: "destroy the model" };

// What the journals have of a request: its states, as [time, state, reason], and the places of its changes.
const journeyOf = (facts, request) => facts.journeys[request.id] ?? { history: [], changes: [] };

function timelineOf(facts, request) {
  const controller = named(facts, "controller");
  const [{ history }, who] = [journeyOf(facts, request), nameOf(request.person)];
  const [began, ended] = [history[0]?.[0] ?? 0, ["waiting", "failed"].includes(request.outcome) ? Infinity : history.at(-1)?.[0]];
  const bySubject = request.started_by === "subject";
  const timeline = [{
    time: began, from: bySubject ? PERSON : null, at: controller, tone: "move",
    title: bySubject ? `${who} asks ${request.correction ? "for a correction" : "to be forgotten"}` : `${controller} orders ${request.correction ? "a correction" : "an erasure"} for ${who}`,
    text: `${request.correction ? "Their records are to be corrected" : `The ground is that ${WORDS.grounds[request.ground]}`} (GDPR ${request.article}). Received on ${request.received}, and due by ${request.due}.`,
  }];
  for (const change of changesOf(facts, request, began, ended)) {
    timeline.push(...hops(facts, change), ...verdicts(facts, request, change));
  }
  const told = history.filter(([, state, reason], place, all) => (place ? state !== all[place - 1][1] || (state === "waiting" && reason !== all[place - 1][2]) : state !== "waiting"));
  timeline.push(...told.map(([time, state, reason]) => outcomeEntry(facts, time, state, reason)));
  const last = largest(timeline.map((entry) => entry.time));
  // A party that went down before the request, and was not yet back, is part of its story.
  const earlier = [...grouped(facts.faults.filter((fault) => fault.time < began && fault.party), (fault) => fault.party).values()]
    .map((all) => all.at(-1)).filter((fault) => ["kill", "stop"].includes(fault.fault) && !facts.messages.some(
      (message) => message[0] > fault.time && message[0] < began && facts.terms[message[2]] === fault.party));
  // So is a later check that takes its certificate back, even before the controller has heard of that.
  const undoes = (fault) => fault.event === "lapse" && request.findings.some((found) => found.model === fault.model && found.verdict === "failed");
  for (const fault of [...earlier, ...facts.faults.filter((each) => each.time >= began && (each.time <= last || undoes(each)))]) {
    const { party, text, ...judged } = mishap(facts, fault);
    timeline.push({ time: fault.time, at: party, ...judged, title: text.replace(/\.$/, ""), text: fault.by === null ? `The simulation did this on purpose${fault.step ? `, on the ${fault.step}` : ""}.` : "" });
  }
  timeline.sort((a, b) => a.time - b.time);
  // Retries during an outage would say the same thing many times.
  return timeline.filter((entry, place) => !timeline.slice(Math.max(0, place - 9), place).some((before) => entry.retry && before.retry === entry.retry && before.title === entry.title));
}

// The erasures made for this request, and what they set off: copies made again, and models destroyed.
function changesOf(facts, request, began, ended) {
  const own = unique(journeyOf(facts, request).changes).map((place) => facts.changes[place])
    .filter((change) => facts.models.some((model) => model.name === change.model));
  const ensuing = request.findings.filter((found) => !UNAUDITED.includes(found.verdict)).map((found) => {
    let root = facts.models.find((model) => model.name === found.model);
    while (root?.source) root = facts.models.find((model) => model.name === root.source);
    const since = own.find((change) => change.model === root?.name)?.time ?? began;
    const action = found.verdict === "retired" ? "retire" : root?.name === found.model ? "replace" : "follow";
    if (action === "replace" && found.verdict !== "retrained" && own.some((change) => change.model === found.model)) return null;
    const later = facts.changes.filter((change) => change.model === found.model && change.action === action && change.time >= since && change.time <= ended);
    // After a fault, a copy can skip a version and catch up with the next.
    const settling = later.findIndex((change) => change.audits.some(([, [[verdict]]]) => verdict !== "failed"));
    return later.slice(0, settling + 1 || later.length);
  });
  return unique(present([own, ensuing]));
}

// Each grant that had been made by then, in the state that it had.
function grantsAt(facts, time) {
  const states = new Map(facts.grant_states.filter(([when]) => when <= time).map(([, id, state]) => [id, state]));
  return facts.grants.filter((grant) => states.has(grant.grant)).map((grant) => ({ ...grant, state: states.get(grant.grant) }));
}

function hops(facts, change) {
  return change.orders.flatMap(([time, path, outcome]) => {
    const chain = [named(facts, "controller"), ...path];
    const order = `The order is to ${ORDERS[change.action] ?? "change the model"} “${change.model}”.`;
    if (outcome !== "answered") {
      const why = outcome === "UNAVAILABLE" ? "A party on the way did not answer, so it will be sent again." : `It came back refused: ${spoken(outcome)}.`;
      return [{ time, from: chain[0], at: chain[1], tone: "wait", retry: change, title: `The order for ${path.at(-1)} does not get through`, text: `${order} It went by way of ${chain.join(" → ")}. ${why}` }];
    }
    return path.map((name, place) => {
      const grant = grantsAt(facts, time).findLast((each) => each.issuer === chain[place] && each.holder === name);
      const under = grant ? ` ${name} has a grant from ${grant.issuer} for ${listing(grant.purposes)} (${grant.state}), ${grant.expires ? `until ${grant.expires}` : "with no expiry"}.` : "";
      const signs = place === path.length - 1 ? ` It signs that it has done so.` : "";
      return { time, from: chain[place], at: name, tone: "move", title: `${chain[place]} ${place ? "passes it on" : `sends an order about ${change.model}`} to ${name}`, text: order + under + signs };
    });
  });
}

function verdicts(facts, request, change) {
  const model = facts.models.find((each) => each.name === change.model);
  const own = request.findings.find((found) => found.model === change.model);
  return change.audits.map(([time, all, reason]) => {
    // A change can serve many people at once, and the journal does not say whose figure is which.
    const [verdict, error] = all.length > 1 && all[0][0] !== "failed" && own && own.verdict !== "failed" ? [own.verdict, own.relative_error] : all[0];
    const [[tone, , label], meaning] = [WORDS.verdicts[verdict], meaningOf(request, { verdict })];
    const how = change.action === "erase" ? `The auditor ${AUDITS[model.audit]}. ` : "";
    const figure = error == null ? "" : ` The error is ${errorOf(error)}, and the limit is ${errorOf(facts.tolerance)}.`;
    return {
      time, from: named(facts, "auditor"), at: model.processor, tone, verdict, model: model.name,
      title: `Audit of ${model.name}: ${label.toLowerCase()}`,
      text: how + (verdict === "failed" ? `It finds that ${sentence(reason)}` : meaning) + figure,
    };
  });
}

function outcomeEntry(facts, time, journalled, reason) {
  const state = journalled === "rectified" ? "corrected" : journalled;
  const certified = ["erased", "corrected"].includes(state);
  const titles = { erased: "The auditor signs a certificate", corrected: "The auditor signs a certificate of the correction", waiting: "The request waits", refused: "The request is refused", failed: "The request fails, and has no certificate" };
  const text = certified ? "Every model is settled. The certificate goes into a log that cannot be changed unnoticed." : `Why: ${sentence(reason)}`;
  return { time, from: certified ? named(facts, "auditor") : null, at: named(facts, "controller"), tone: WORDS.outcomes[state][0], title: titles[state], text };
}
