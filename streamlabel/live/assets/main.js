// Asks the service for its state each second, and says when it has lost it.

const PATIENCE = 8 * SECOND;
let shown = null;
let heardAt = null;
let asked = 0;
let timer;
let isPressed = false;

function alertWith(text) {
  byId("alert").hidden = !text;
  if (byId("alert").textContent !== text) byId("alert").textContent = text;
}

function showHealth(text, kind) {
  byId("health").textContent = text;
  byId("health").className = `key ${kind}`;
  document.title = `${byId("instance").textContent}: ${text}`;
}

function showLost() {
  const since = heardAt ? ` What you see is from ${isoText(heardAt).slice(11, 19)} UTC.` : "";
  document.body.classList.add("lost");
  showHealth("lost", "stop");
  alertWith(`The service does not answer.${since} Trying again.`);
}

function showService({ status }) {
  document.body.classList.remove("lost");
  document.querySelector("main").hidden = false;
  byId("instance").textContent = status.instance;
  const lacking = status.unlabelled_symbols;
  const health = status.problem ? "unhealthy" : lacking ? "degraded" : "healthy";
  showHealth(health, health === "healthy" ? "profit" : "stop");
  const problem = status.problem ? `The service has a problem: ${status.problem}. ` : "";
  const named = [...new Set(status.unlabelled.map(({ symbol }) => symbol))];
  const others = lacking > named.length ? ` and ${whole(lacking - named.length)} more` : "";
  alertWith((problem + (lacking ? `Without labels: ${named.join(", ")}${others}. Their rows say why.` : "")).trim());
  byId("choose").hidden = status.names.length < 2;
  if (String(status.names) !== String(shown?.status.names)) {
    byId("name").replaceChildren(...status.names.map((name) => new Option(name)));
    byId("name").value = rules.name;
  }
}

async function show(state) {
  useRules(state.rules);
  request.symbol = state.chosen?.symbol ?? "";
  showService(state);
  byId("rules").textContent = rulesSentence();
  showHeadline(state, shown);
  showLearners(state.learners);
  showSymbols(state.symbols);
  shown = state;
  await showChart(state);
  document.body.classList.add("ready");
}

async function fetchState() {
  try {
    const answer = await fetch(`state?${new URLSearchParams(request)}`, { signal: AbortSignal.timeout(PATIENCE) });
    return answer.ok ? await answer.json() : null;
  } catch {
    return null;
  }
}

// With `changes` to the request it asks at once, and an answer that is on its way no longer counts.
async function ask(changes) {
  Object.assign(request, changes);
  clearTimeout(timer);
  const mine = ++asked;
  const state = document.hidden && shown ? undefined : await fetchState();
  if (mine !== asked) return;
  timer = setTimeout(ask, state?.reading ? SECOND / 3 : SECOND);
  if (state === null) showLost();
  // What is replaced under a pressed button would lose its click, and a chart its drag.
  if (!state || isPressed) return;
  heardAt = Date.now();
  await show(state);
}

addEventListener("pointerdown", (event) => (isPressed = !event.target.matches("select") && !event.button), true);
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (isPressed = false));
byId("name").onchange = ({ target }) => ask({ name: target.value });
byId("find").oninput = ({ target }) => ask({ find: target.value });
ask();
