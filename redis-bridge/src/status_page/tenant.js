// One tenant: where it stands, and the forms that change that.

import { api, byId, count, element, moment, money, percent, queueTable, show, table } from "./common.js";

const UNITS = { requests: "requests", llm_tokens: "tokens", spend: "", concurrent: "at once" };
const TIMES = { 1: "second", 60: "minute", 3600: "hour", 86400: "day" };
const CAUSES = {
  rate_limit_exceeded: "A limit was reached.",
  insufficient_quota: "A budget had too little left.",
  model_not_priced: "Its model, tier or tool has no price.",
  max_tokens_over_budget: "A budget could never hold its maximum.",
  tenant_suspended: "The tenant is suspended.",
  queue_full: "Too many of its requests were waiting.",
  queue_timeout: "No slot came free in time.",
  overloaded: "The tenant had too much in hand.",
};

const MOST_ROWS = 20;

let opened = null;
// The plan and the suspension as their form last showed them.
let inForm = {};
const path = (name) => `tenants/${encodeURIComponent(name)}`;
const option = (value, text = value) => element("option", { value }, text);

function limitRow([name, limit]) {
  const format = limit.unit === "spend" ? money : count;
  const time = limit.each ?? TIMES[limit.seconds];
  const words = limit.amount === null ? ["unlimited"] : [format(limit.amount), UNITS[limit.unit], time && `a ${time}`.replace("a hour", "an hour")];
  words.push(limit.per && `for each ${limit.per}`, limit.all_tenants && "for all tenants", limit.weight && `at weight ${limit.weight}`);
  const left = element("span", {}, limit.left === null ? "–" : format(limit.left));
  if (limit.left !== null) left.append(element("meter", { max: limit.burst ?? limit.amount, value: limit.left, ariaLabel: `Left of ${name}` }));
  return [name, words.filter(Boolean).join(" "), left, limit.resets_at ? moment(limit.resets_at) : "–"];
}

function draw(tenant) {
  byId("tenant-title").textContent = `Tenant ${tenant.tenant}${tenant.plan ? `, on plan ${tenant.plan}` : ""}${tenant.suspended ? ", suspended" : ""}`;
  show(byId("limits"), table(["Limit", "Amount", "#Left", "Full again"], Object.entries(tenant.limits).map(limitRow), "The policy has no limits."));
  const refusal = (one) => [moment(one.at), one.route, one.code, CAUSES[one.code] ?? "", one.limit ?? "", count(one.count)];
  show(byId("refusals"), table(["Last", "Route", "Code", "Cause", "Limit", "#Times"], tenant.refusals.map(refusal), "Nothing has been refused."));
}

function drawSimilar({ routes }) {
  const outlook = (rule) => (rule.open ? "open" : rule.questions_to_open === null ? "closed" : `after about ${count(rule.questions_to_open)} more questions`);
  const row = (route) => (rule) => [route.route, `${+(100 * rule.max_mismatch).toPrecision(3)}%${rule === route ? " (in force)" : ""}`, outlook(rule), percent(rule.share_served, 1)];
  byId("similar-card").hidden = !routes.length;
  show(byId("similar"), table(["Route", "max_mismatch", "Opens", "#Serves"], routes.flatMap((route) => [route, ...route.alternatives].map(row(route))), ""));
}

// The largest by spend, and then by tokens.
function usageTable(heading, rows, nameOf) {
  const totals = [...Map.groupBy(rows, nameOf)].map(([name, own]) => {
    const sum = (field) => own.reduce((total, row) => total + row[field], 0);
    return { name, requests: sum("requests"), tokens: sum("input_tokens") + sum("output_tokens"), spend: sum("spend") };
  });
  totals.sort((one, other) => other.spend - one.spend || other.tokens - one.tokens || other.requests - one.requests);
  const row = (one) => [one.name || "(none)", count(one.requests), count(one.tokens), money(one.spend)];
  const rest = totals.length > MOST_ROWS ? [element("p", { className: "note" }, `${count(totals.length - MOST_ROWS)} more are in the usage API.`)] : [];
  return [table([heading, "#Requests", "#Tokens", "#Spend"], totals.slice(0, MOST_ROWS).map(row), "Nothing was used."), ...rest];
}

// A tenant can have very many rows and keys, so these two are not read at each refresh.
async function drawUsage(name) {
  const { rows } = await api(`usage?${new URLSearchParams({ tenant: name, by: "user" })}`);
  if (name !== opened) return;
  show(byId("models"), ...usageTable("Model", rows, (row) => row.model));
  show(byId("users"), ...usageTable("User", rows, (row) => row.user));
}

async function drawKeys(name) {
  const { keys } = await api(`${path(name)}/keys`);
  if (name !== opened) return;
  const revoke = (key) => async () => {
    if (!confirm(`Revoke the key ${key.name ?? key.id} of ${name}?`)) return "Nothing was revoked.";
    await api(`${path(name)}/keys/${key.id}`, "DELETE");
    await drawKeys(name);
    return "Revoked on every gateway.";
  };
  const button = (key) => element("button", { type: "button", ariaLabel: `Revoke ${key.name ?? key.id}`, onclick: () => showResult(byId("issue-key"), revoke(key)) }, "Revoke");
  const row = (key) => [key.id, key.name ?? "", moment(key.created_at), key.expires_at ? moment(key.expires_at) : "never", button(key)];
  byId("keys").replaceChildren(table(["Id", "Name", "Created", "Expires", "Action"], keys.map(row), "No key has been issued."));
}

export async function refreshTenant() {
  if (opened === null) return;
  const name = opened;
  const similar = api(`similar?tenant=${encodeURIComponent(name)}`).catch(() => ({ routes: [] }));
  const [tenant, { queues }, rules] = await Promise.all([api(path(name)), api(`queues?tenant=${encodeURIComponent(name)}`), similar]);
  if (name !== opened) return;
  draw(tenant);
  drawSimilar(rules);
  byId("tenant-queues-card").hidden = !queues.length;
  show(byId("tenant-queues"), queueTable(queues));
}

export async function openTenant(name, plans) {
  const tenant = await api(path(name));
  opened = name;
  draw(tenant);
  byId("change-limit").limit.replaceChildren(...Object.keys(tenant.limits).map((limit) => option(limit)));
  const { plan, suspended } = byId("change-plan");
  plan.replaceChildren(option("", "as the policy decides"), ...plans.map((one) => option(one)));
  [plan.value, suspended.checked] = [tenant.settings?.plan ?? "", tenant.suspended];
  inForm = { plan: plan.value || null, suspended: suspended.checked };
  for (const result of byId("tenant").querySelectorAll("[role=status]")) result.textContent = "";
  byId("tenant").hidden = false;
  byId("tenant-title").focus();
  for (const id of ["models", "users", "keys"]) byId(id).replaceChildren();
  await Promise.all([refreshTenant(), drawUsage(name), drawKeys(name)]);
}

async function showResult(form, act) {
  const result = form.querySelector("[role=status]");
  try {
    [result.textContent, result.className] = [await act(), ""];
  } catch (error) {
    [result.textContent, result.className] = [error.message, "bad"];
  }
}

function onSubmit(id, act) {
  const form = byId(id);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    showResult(form, () => act(form.elements, opened));
  });
}

// A patch names only what its form changes, so another operator's change to the rest holds too.
async function changeSettings(name, patch) {
  const tenant = await api(path(name), "PATCH", patch);
  draw(tenant);
  return `Saved. It is in force within a second.${tenant.seen === false ? " No request of this tenant has been seen, so check its spelling." : ""}`;
}

function amountOf(text, unit) {
  if (!text) return null;
  if (text.toLowerCase() === "unlimited") return "unlimited";
  const weight = text.match(/^weight\s*(.*)/i)?.[1];
  // JSON would spell what is no number as null, which removes a setting.
  const count = (digits) => (Number.isFinite(Number(digits)) ? Number(digits) : digits);
  return weight ? { weight: count(weight) } : { [unit]: unit === "concurrent" ? count(text) : text };
}

onSubmit("change-limit", async ({ limit, amount }, name) => {
  const { unit } = (await api(path(name))).limits[limit.value];
  return changeSettings(name, { limits: { [limit.value]: amountOf(amount.value.trim(), unit) } });
});

onSubmit("change-plan", async ({ plan, suspended }, name) => {
  const chosen = { plan: plan.value || null, suspended: suspended.checked };
  const saved = await changeSettings(name, Object.fromEntries(Object.entries(chosen).filter(([field, value]) => value !== inForm[field])));
  inForm = chosen;
  return saved;
});

onSubmit("issue-key", async ({ name, expires }, tenant) => {
  const { key } = await api(`${path(tenant)}/keys`, "POST", { name: name.value.trim() || null, expires_at: expires.value || null });
  await drawKeys(tenant);
  return `Copy this key of ${tenant} now, since it is never shown again: ${key}`;
});

onSubmit("purge", async ({ scope, id }, tenant) => {
  if (!scope.value && !confirm(`Purge all answers of ${tenant}?`)) return "Nothing was purged.";
  const which = scope.value && { [scope.value]: scope.value === "namespace" ? id.value.trim() : [id.value.trim()] };
  await api("purge", "POST", { tenant, ...which });
  return "Purged on every gateway.";
});

byId("purge").scope.addEventListener("change", ({ target }) => {
  target.form.elements.id.disabled = !target.value;
});
