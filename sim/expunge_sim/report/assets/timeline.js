// One request's timeline: each hop, grant, verdict and fault. `from` and `at` place it on the graph.

const ORDERS = { erase: "take this person out of the model", follow: "make a fresh copy, without this person, of the model", retire: "destroy the model" };

function timelineOf(facts, request) {
  const controller = named(facts, "controller");
  const [began, ended] = [request.history[0]?.[0] ?? 0, ["waiting", "failed"].includes(request.state) ? Infinity : request.history.at(-1)?.[0]];
  const bySubject = request.started_by === "subject";
  const timeline = [{
    time: began, from: bySubject ? PERSON : null, at: controller, tone: "move",
    title: bySubject ? `${person(request)} asks to be forgotten` : `${controller} orders an erasure for ${person(request)}`,
    text: `The ground is that ${GROUNDS[request.ground]} (GDPR ${facts.articles[request.ground]}). Received on ${request.received}${request.due ? `, and due by ${request.due}` : ""}.`,
  }];
  for (const change of changesOf(facts, request, began, ended)) {
    timeline.push(...hops(facts, change), ...verdicts(facts, request, change));
  }
  const told = request.history.filter(([, state, reason], place, all) => (place ? state !== all[place - 1][1] || (state === "waiting" && reason !== all[place - 1][2]) : state !== "waiting"));
  timeline.push(...told.map(([time, state, reason]) => outcomeEntry(facts, time, state, reason)));
  const last = largest(timeline.map((entry) => entry.time));
  // A party that went down before the request, and was not yet back, is part of its story.
  const earlier = [...grouped(facts.faults.filter((fault) => fault.time < began && fault.party), (fault) => fault.party).values()]
    .map((all) => all.at(-1)).filter((fault) => ["kill", "stop"].includes(fault.fault) && !facts.messages.some(
      (message) => message[0] > fault.time && message[0] < began && facts.words[message[2]] === fault.party));
  for (const fault of [...earlier, ...facts.faults.filter((each) => each.time >= began && each.time <= last)]) {
    const { party, tone, text } = mishap(facts, fault);
    timeline.push({ time: fault.time, at: party, tone, title: text.replace(/\.$/, ""), text: fault.by === null ? `The simulation did this on purpose${fault.step ? `, on the ${fault.step}` : ""}.` : "" });
  }
  timeline.sort((a, b) => a.time - b.time);
  // Retries during an outage would say the same thing many times.
  return timeline.filter((entry, place) => !timeline.slice(Math.max(0, place - 9), place).some((before) => entry.retry && before.retry === entry.retry && before.title === entry.title));
}

// The erasures made for this request, and what they set off: copies made again, and models destroyed.
function changesOf(facts, request, began, ended) {
  const own = unique(request.changes).map((place) => facts.changes[place]);
  const ensuing = request.verdicts.filter((found) => !UNAUDITED.includes(found.verdict)).map((found) => {
    let root = facts.models.find((model) => model.name === found.model);
    while (root?.source) root = facts.models.find((model) => model.name === root.source);
    const since = own.find((change) => change.model === root?.name)?.time ?? began;
    const action = found.verdict === "retired" ? "retire" : "follow";
    const later = facts.changes.filter((change) => change.model === found.model && change.action === action && change.time >= since && change.time <= ended);
    // After a fault, a copy can skip a version and catch up with the next.
    const settling = later.findIndex((change) => change.audits.some(([, [[verdict]]]) => verdict !== "failed"));
    return later.slice(0, settling + 1 || later.length);
  });
  return present([own, ensuing]);
}

function hops(facts, change) {
  return change.orders.flatMap(([time, path, outcome]) => {
    const chain = [named(facts, "controller"), ...path];
    const order = `The order is to ${ORDERS[change.action]} “${change.model}”.`;
    if (outcome !== "answered") {
      const why = outcome === "UNAVAILABLE" ? "A party on the way did not answer, so it will be sent again." : `It came back refused: ${spoken(outcome)}.`;
      return [{ time, from: chain[0], at: chain[1], tone: "wait", retry: change, title: `The order for ${path.at(-1)} does not get through`, text: `${order} It went by way of ${chain.join(" → ")}. ${why}` }];
    }
    return path.map((name, place) => {
      const grant = facts.grants.findLast((each) => each.time <= time && each.issuer === chain[place] && each.holder === name);
      const under = grant ? ` ${name} has a grant from ${grant.issuer} for ${listing(grant.purposes)} (${grant.state}).` : "";
      const signs = place === path.length - 1 ? ` It signs that it has done so.` : "";
      return { time, from: chain[place], at: name, tone: "move", title: `${chain[place]} ${place ? "passes it on" : `sends an order about ${change.model}`} to ${name}`, text: order + under + signs };
    });
  });
}

function verdicts(facts, request, change) {
  const model = facts.models.find((each) => each.name === change.model);
  const own = request.verdicts.find((found) => found.model === change.model);
  return change.audits.map(([time, all, reason]) => {
    // A change can serve many people at once, and the journal does not say whose figure is which.
    const [verdict, error] = all.length > 1 && all[0][0] !== "failed" && own && own.verdict !== "failed" ? [own.verdict, own.relative_error] : all[0];
    const [tone, , label, meaning] = OUTCOMES[verdict];
    const how = change.action === "erase" ? `The auditor ${AUDITS[model.audit]}. ` : "";
    const figure = error == null ? "" : ` The error is ${errorOf(error)}, and the limit is ${errorOf(facts.tolerance)}.`;
    return {
      time, from: named(facts, "auditor"), at: model.processor, tone, verdict, model: model.name,
      title: `Audit of ${model.name}: ${label.toLowerCase()}`,
      text: how + (verdict === "failed" ? `It finds that ${sentence(reason)}` : meaning) + figure,
    };
  });
}

function outcomeEntry(facts, time, state, reason) {
  const titles = { erased: "The auditor signs a certificate", waiting: "The request waits", refused: "The request is refused", failed: "The request fails, and has no certificate" };
  const text = state === "erased" ? "Every model is settled. The certificate goes into a log that cannot be changed unnoticed." : `Why: ${sentence(reason)}`;
  return { time, from: state === "erased" ? named(facts, "auditor") : null, at: named(facts, "controller"), tone: OUTCOMES[state][0], title: titles[state], text };
}
