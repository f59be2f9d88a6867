// The fleet as a whole, signing in, and keeping the page current.

import { chart } from "./chart.js";
import { api, byId, count, element, moment, money, percent, queueTable, request, show, table } from "./common.js";
import { openTenant, refreshTenant } from "./tenant.js";

const REFRESH_MS = 3000;
const MOST_WARNINGS = 10;
const [MINUTE, DAY] = [60e3, 86400e3];
const RANGES = { hour: ["minutes", MINUTE, 60], day: ["minutes", 30 * MINUTE, 48], month: ["days", DAY, 30] };
const COUNTS = ["requests", "hits", "refused", "input_tokens", "output_tokens", "spend", "saved"];

let status = null;
let listing = { after: "", next: null };

const answered = (totals) => totals.requests - totals.refused;
const compact = (number) => number.toLocaleString([], { notation: "compact", maximumSignificantDigits: 3 });
const sum = (spans) => Object.fromEntries(COUNTS.map((name) => [name, spans.reduce((total, span) => total + span[name], 0)]));

// Days are the policy's, so they are spelled as dates in UTC. Times are the browser's.
function spansOf(range) {
  const [source, length, number] = RANGES[range];
  const last = Math.floor(Date.parse(source === "days" ? status.today : status.now) / length);
  const style = source === "days" ? { month: "short", day: "numeric", timeZone: "UTC" } : { timeStyle: "short" };
  const groups = Map.groupBy(status[source], (span) => Math.floor(Date.parse(span.at) / length));
  return Array.from({ length: number }, (_, index) => {
    const place = last - number + 1 + index;
    return { label: new Date(place * length).toLocaleString([], style), ...sum(groups.get(place) ?? []) };
  });
}

function drawCharts() {
  const spans = spansOf(byId("range").value);
  const total = sum(spans);
  const series = (name, colour, value, format) => ({ name, class: `${colour}-series`, value, summary: format(value(total)) });
  const requests = [
    series("Hits", "good", (span) => span.hits, count),
    series("Backend", "plain", (span) => Math.max(answered(span) - span.hits, 0), count),
    series("Refused", "bad", (span) => span.refused, count),
  ];
  const share = (part) => percent(part, 1);
  const hitRate = [series("Of those answered", "good", (span) => Math.min(span.hits / answered(span) || 0, 1), share)];
  const costs = status.has_prices
    ? ["Spend and savings", [series("Spent", "plain", (span) => span.spend, money), series("Saved", "good", (span) => span.saved, money)]]
    : ["Tokens", [series("Input", "plain", (span) => span.input_tokens, count), series("Output", "good", (span) => span.output_tokens, count)]];
  show(byId("charts"), chart("Requests", spans, requests, compact), chart("Hit rate", spans, hitRate, share, 1), chart(costs[0], spans, costs[1], compact));
}

function figures(totals) {
  const priced = status.has_prices ? { Spend: money(totals.spend), "Of it estimated": money(totals.estimated_spend), "Saved by hits": money(totals.saved) } : {};
  const tokens = count(totals.input_tokens + totals.output_tokens);
  return { Requests: count(totals.requests), "Hit rate": percent(totals.hits, answered(totals)), Refused: count(totals.refused), Failed: count(totals.failed), Tokens: tokens, ...priced };
}

const promptCaching = (totals) => ({
  "Input from prompt caches": percent(totals.cached_tokens, totals.input_tokens),
  ...(status.has_prices && { "Saved by prompt caches": money(totals.prompt_cache_saved) }),
});

function drawStatus() {
  const { redis } = status;
  const figure = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  show(byId("month"), ...Object.entries({ ...figures(status.month), ...promptCaching(status.month) }).map(figure));
  byId("month-title").textContent = `This month, in ${status.time_zone}`;
  const unrecorded = status.records_usage ? [] : ["This bridge records no usage, because --usage-months is 0."];
  show(byId("warnings"), ...[...redis.warnings, ...unrecorded].map((warning) => element("li", {}, warning)));
  drawCharts();
  const reason = (one) => [one.route, one.of === "answer" ? "Answer not stored" : "Request bypassed", one.reason, count(one.count)];
  show(byId("uncached"), table(["Route", "What", "Reason", "#Times"], status.uncached.map(reason), "Every answer was stored."));
  const [yesOrNo, mib] = [(fact) => (fact === null ? "unknown" : fact ? "yes" : "no"), (bytes) => `${count(Math.ceil(bytes / 2 ** 20))} MiB`];
  const memory = redis.used_bytes === null ? "unknown" : mib(redis.used_bytes) + (redis.most_bytes ? ` of ${mib(redis.most_bytes)}` : "");
  const facts = [["Round trip", `${redis.round_trip_ms} ms`], ["Memory", memory], ["Persists each change", yesOrNo(redis.persists)], ["May evict budgets", yesOrNo(redis.may_evict)]];
  show(byId("redis"), table(["Of budgets", "#Now"], facts));
}

function drawBackends({ backends }) {
  const saved = (cell) => (status.has_prices ? [cell] : []);
  const row = (one) => [
    one.name,
    element("span", { className: one.resting ? "bad" : "" }, one.resting ? "Resting" : "Serving"),
    ...[one.calls, one.refusals, one.failovers].map(count),
    percent(one.cached_tokens, one.input_tokens),
    ...saved(money(one.prompt_cache_saved)),
  ];
  byId("backends-section").hidden = !backends.length;
  show(byId("backends"), table(["Backend", "Now", "#Calls", "#Refusals", "#Failovers", "#Input from its prompt cache", ...saved("#Saved by that")], backends.map(row), ""));
}

function opener(tenant, key = "tenant") {
  const button = element("button", { type: "button", className: "name", onclick: () => open(tenant) }, tenant);
  button.dataset.key = `${key} ${tenant}`;
  return button;
}

// The latest warning of each budget whose period goes on.
function drawBudgets({ warnings }) {
  const current = warnings.filter(({ event }) => event.resets_at > status.now);
  const isSpent = ({ event }) => event.type === "budget.spent";
  const latest = [...Map.groupBy(current, ({ event }) => JSON.stringify([event.tenant, event.limit])).values()].map(
    (all) => all.find((one) => isSpent(one) && one.event.amount === all[0].event.amount) ?? all[0],
  );
  const row = (one) => [
    one.event.tenant === "*" ? "All tenants" : opener(one.event.tenant, one.event.limit),
    one.event.limit,
    element("span", { className: isSpent(one) ? "bad" : "" }, isSpent(one) ? "Refuses calls" : "Nearly spent"),
    percent(one.event.spent, one.event.amount),
    moment(one.at) + (one.pending ? ", not yet taken by the webhook" : ""),
    moment(one.event.resets_at),
  ];
  byId("budgets-section").hidden = !latest.length;
  show(byId("budgets"), table(["Tenant", "Budget", "Warning", "#Spent then", "Raised", "Full again"], latest.slice(0, MOST_WARNINGS).map(row), ""));
}

function drawShadow() {
  const priced = (...cells) => (status.has_prices ? cells : []);
  const row = (one) => [one.route, count(one.requests), count(one.hits), count(one.refused), ...priced(money(one.spend), money(one.saved), money(one.refused_spend))];
  byId("shadow-section").hidden = !status.shadow.length;
  show(byId("shadow"), table(["Route", "#Requests", "#Hits", "#Refused", ...priced("#Spent", "#Saved by hits", "#Worth of refused")], status.shadow.map(row), ""));
}

function drawTenants({ tenants, next }) {
  const budget = ({ budget_used: used }) =>
    used === null ? "–" : element("span", {}, percent(used, 1), element("meter", { value: used, high: 0.8, optimum: 0, ariaLabel: "Budget used" }));
  const row = (totals) => [opener(totals.tenant), ...Object.values(figures(totals)), budget(totals)];
  const headings = Object.keys(figures(status.month)).map((name) => `#${name}`);
  show(byId("tenants"), table(["Tenant", ...headings, "#Budget used"], tenants.map(row), `No tenant ${byId("find").tenant.value ? "of that name " : ""}has made a request this month.`));
  listing.next = next;
  [byId("first-tenants").hidden, byId("next-tenants").hidden] = [!listing.after, next === null];
}

function report(error) {
  const isLocked = error?.status === 401;
  if (isLocked && byId("sign-in").hidden) queueMicrotask(() => byId("sign-in").token.focus());
  byId("sign-in").hidden = !isLocked;
  document.querySelector("main").hidden = isLocked || status === null;
  byId("sign-in-result").textContent = isLocked && sessionStorage.getItem("token") ? "That is not the token." : "";
  const problem = error?.status ? error.message : "The bridge cannot be reached.";
  const text = isLocked ? "" : error ? problem : "Redis answers.";
  if (byId("health").textContent !== text) byId("health").textContent = text;
  byId("health").className = error ? "bad" : "";
}

const tenantsPath = () => `tenants?${new URLSearchParams({ after: listing.after, search: byId("find").tenant.value, sort: byId("find").sort.value })}`;

async function refreshTenants() {
  const path = tenantsPath();
  const page = await api(path);
  if (path === tenantsPath()) drawTenants(page);
}

async function refresh() {
  try {
    const [current, { queues }, backends, warnings] = await Promise.all([api("status"), api("queues"), api("backends"), api("warnings"), refreshTenant()]);
    status = current;
    await refreshTenants();
    drawStatus();
    drawBudgets(warnings);
    drawShadow();
    drawBackends(backends);
    byId("queues-section").hidden = !queues.length;
    show(byId("queues"), queueTable(queues));
    report(null);
  } catch (error) {
    report(error);
  }
}

const open = (name) => openTenant(name, status.plans).catch(report);

function onSubmit(id, act) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act(event.target.elements);
  });
}

onSubmit("find", ({ tenant }) => open(tenant.value));
onSubmit("sign-in", ({ token }) => {
  sessionStorage.setItem("token", token.value.trim());
  refresh();
});
byId("find").addEventListener("input", () => {
  listing.after = "";
  refreshTenants().catch(report);
});
byId("range").addEventListener("change", drawCharts);
byId("first-tenants").addEventListener("click", () => refresh((listing.after = "")));
byId("next-tenants").addEventListener("click", () => refresh((listing.after = listing.next)));
byId("download").addEventListener("click", async () => {
  try {
    // Without a byte-order mark, Excel does not read it as UTF-8.
    const file = new Blob(["\ufeff", await (await request("usage?format=csv")).blob()], { type: "text/csv" });
    const link = element("a", { href: URL.createObjectURL(file), download: "usage.csv" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), MINUTE);
  } catch (error) {
    report(error);
  }
});

for (;;) {
  if (!document.hidden && byId("sign-in").hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
