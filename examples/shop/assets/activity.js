// Sends the shop's requests and shows what their headers say about the cache.
import { byId, element } from "./dom.js";

const TIERS = ["memory", "redis", "database"];
const RECENT_READS = 100;
const LOG_LINES = 60;
const recent = [];

// Returns the body, and a badge that says where it came from.
export async function read(path, { quiet = false } = {}) {
  const { response, body, millis } = await send("GET", path);
  const tier = /detail=(\w+)/.exec(response.headers.get("Cache-Status"))?.[1] ?? "database";
  count(tier, millis);
  if (!quiet) log(`GET ${path}`, tier, millis);
  return { body, source: badge(tier, millis) };
}

export async function write(method, path, payload) {
  const { response, body, millis } = await send(method, path, payload);
  const invalidated = response.headers.get("Cache-Invalidated")?.split(", ").filter(Boolean).map(describeGuard);
  log(`${method} ${path}`, response.status === 202 ? "buffered" : "commit", millis, invalidated?.length && `invalidated what depends on:\n${invalidated.join("\n")}`);
  return body;
}

// Puts a name such as "r:public.products:id:7" into words.
function describeGuard(name) {
  if (name.startsWith("+")) return `and ${name.slice(1)} more`;
  const [kind, subject = "", columns, ...values] = name.split(":").map(decodeURIComponent);
  const table = subject.split(".").pop();
  const wording = {
    r: `${table} with ${columns} ${values}`,
    i: `the list of ${table} by ${columns} ${values}`,
    x: `every list of ${table} by ${columns}`,
    c: `any change to ${table}`,
    k: `the key ${subject}`,
    T: `all ${table}`,
    I: `all lookups in ${table}`,
    F: `every key ${subject}`,
    N: "everything",
  };
  return wording[kind] ?? name;
}

async function send(method, path, payload) {
  const headers = payload ? { "Content-Type": "application/json" } : {};
  const response = await fetch(path, { method, headers, body: JSON.stringify(payload), cache: "no-store" });
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const body = await (isJson ? response.json() : response.text());
  const millis = Number(/dur=([\d.]+)/.exec(response.headers.get("Server-Timing"))?.[1]);
  if (!response.ok) {
    log(`${method} ${path}`, "error", millis, body.error);
    throw new Error(body.error ?? response.statusText);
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
