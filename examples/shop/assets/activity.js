// Sends the shop's requests and shows what their headers say about the cache.
import { byId, element } from "./dom.js";

const TIERS = ["memory", "redis", "database"];
const RECENT_READS = 100;
const LOG_LINES = 60;
const recent = [];

// Returns the body, a badge that says where it came from, and the path of the next page.
export async function read(path, { quiet = false } = {}) {
  const { response, body, millis } = await send("GET", path);
  const tier = /hit; detail=(\w+)/.exec(response.headers.get("Cache-Status"))?.[1] ?? "database";
  count(tier, millis);
  if (!quiet) log(`GET ${path}`, tier, millis);
  const next = /<([^>]+)>; rel="next"/.exec(response.headers.get("Link"))?.[1];
  return { body, source: badge(tier, millis), next };
}

export async function write(method, path, payload) {
  const { response, body, millis } = await send(method, path, payload);
  const invalidated = describeGuards(response.headers.get("Cache-Invalidated") ?? "");
  log(`${method} ${path}`, response.status === 202 ? "buffered" : "commit", millis, invalidated.length && `invalidated what depends on:\n${invalidated.join("\n")}`);
  return body;
}

// Puts names such as "r:public.products:id:7" into words, one line for those that differ only in their values.
function describeGuards(header) {
  const guards = header.split(", ").filter(Boolean).map((name) => name.split(":"));
  const groups = Map.groupBy(guards, (parts) => parts.slice(0, 3).join());
  return [...groups.values()].map((alike) => {
    const [kind, subject = "", columns] = alike[0].map(decodeURIComponent);
    const table = subject.split(".").pop();
    const spelled = alike.map((parts) => parts.slice(3).join(" "));
    const more = spelled.at(-1).startsWith("+") ? ` and ${spelled.pop().slice(1)} more` : "";
    const values = spelled.map(decodeURIComponent).join(", ") + more;
    const wording = {
      r: `${table} with ${columns} ${values}`,
      i: `the list of ${table} by ${columns} ${values}`,
      x: columns ? `every list of ${table} by ${columns}` : `the list of all ${table}`,
      c: `queries that read all ${table}`,
      k: `the key ${subject}`,
      T: `all ${table}`,
      I: `all lookups in ${table}`,
      F: `every key ${subject}`,
      N: "everything",
    };
    return wording[kind] ?? alike[0].join(":");
  });
}

async function send(method, path, payload) {
  const headers = payload ? { "Content-Type": "application/json" } : {};
  let response, body;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(payload), cache: "no-store" });
    body = await (response.headers.get("Content-Type")?.includes("json") ? response.json() : response.text());
  } catch {
    throw new Error(method === "GET" ? "The shop did not answer." : "The shop did not answer, so it may or may not have saved this.");
  }
  const millis = Number(/dur=([\d.]+)/.exec(response.headers.get("Server-Timing"))?.[1] ?? 0);
  if (!response.ok) {
    log(`${method} ${path}`, "error", millis, body.error);
    throw new Error(body.error ?? `The shop answered with status ${response.status}.`);
  }
  return { response, body, millis };
}

const duration = (millis) => `${millis.toFixed(millis < 10 ? 2 : 0)} ms`;

const badge = (kind, millis) => element("span", { className: `badge ${kind}` }, `${kind} · ${duration(millis)}`);

function log(request, kind, millis, detail) {
  const line = element("li", { className: kind }, element("code", {}, request), badge(kind, millis));
  if (detail) line.append(element("p", {}, detail));
  byId("log").prepend(line);
  byId("log").children[LOG_LINES]?.remove();
}

function count(tier, millis) {
  if (recent.push({ tier, millis }) > RECENT_READS) recent.shift();
  const hits = recent.filter((read) => read.tier !== "database").length;
  byId("hit-rate").textContent = `${Math.round((100 * hits) / recent.length)}%`;
  byId("hit-rate-basis").textContent = `hits in this tab's last ${recent.length} reads`;
  byId("recent").replaceChildren(...recent.map((read) => element("i", { className: read.tier })));
  byId("tiers").replaceChildren(...TIERS.map(summary));
}

function summary(tier) {
  const times = recent.filter((read) => read.tier === tier).map((read) => read.millis);
  const median = times.sort((a, b) => a - b)[times.length >> 1];
  return element(
    "div",
    { className: tier },
    element("dt", {}, `${tier}: ${times.length}`),
    element("dd", {}, times.length ? `median ${duration(median)}` : "no reads"),
  );
}
