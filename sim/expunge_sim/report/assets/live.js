// Keeping the page current when it is served live.

const POLL_MILLISECONDS = 1000;

function showPulse(tone, text) {
  const pulse = document.getElementById("pulse");
  pulse.className = `pill ${tone}`;
  if (pulse.textContent !== text) pulse.textContent = text;
}

// Drawing again would take away what the reader has selected, or is printing.
const isInUse = () => view.printing || !getSelection().isCollapsed
  || document.activeElement.selectionStart !== document.activeElement.selectionEnd;

// The server answers 204 while nothing is new. News that cannot be drawn yet is asked for again.
async function watch() {
  try {
    const reply = await fetch(`facts.json?since=${view.facts.stamp}`, { signal: AbortSignal.timeout(60_000) });
    if (!reply.ok) throw new Error(reply.statusText);
    const news = reply.status === 204 ? null : await reply.json();
    const [{ down }, waits] = [news ?? view.facts, news && isInUse()];
    if (news && !waits) takeFacts(news);
    if (down.length) showPulse("bad", `${several(down.length, "party", "parties")} down`);
    else showPulse(waits ? "wait" : "good", waits ? "Paused" : "Live");
  } catch {
    showPulse("plain", "No connection");
  }
  setTimeout(watch, POLL_MILLISECONDS);
}

setTimeout(watch);
