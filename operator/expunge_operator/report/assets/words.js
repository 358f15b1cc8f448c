// The protocol's words, and numbers, in plain language.

const count = (value) => value.toLocaleString("en");
const several = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;
const percent = (value, digits = 1) => `${(value * 100).toFixed(digits)}%`;
const spoken = (code) => code.toLowerCase().replace(/[-_]/g, " ");
const sentence = (text) => (text ? text.replace(/\.?$/, ".") : "");
// Someone whose id is not known goes by the start of their pseudonym.
const idOf = (person) => person.subject ?? `#${person.pseudonym.slice(0, 8)}`;
const nameOf = (person) => `Subject ${idOf(person)}`;
const byName = new Intl.Collator("en", { numeric: true }).compare;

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

// The verdicts on a change that was as the auditor worked it out, and on a model with nothing to take out.
const MATCHED = ["verified", "retrained", "attested", "step-applied"];
const UNAUDITED = ["not-in-model", "not-covered"];

// The tables of words.py, which come with the facts. A word is its tone, sign, label and meaning.
let WORDS;

function pill([tone, sign, label], text) {
  return h(`span.pill.${tone}`, { title: text && label }, h("span", { "aria-hidden": "true" }, `${sign}\u00a0`), text ?? label,
    text && h("span.unseen", `: ${label}`));
}

const meaningOf = (request, found) => (request.correction && WORDS.corrections[found.verdict]) || WORDS.verdicts[found.verdict][3];

const named = (facts, role) => facts.parties.find((party) => party.role === role).name;
