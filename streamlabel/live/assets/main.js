// Asks the service for its state each second, and says when it has lost it.

const PATIENCE = 8 * SECOND;
const PAGE = Math.random().toString(36);
const ENDINGS = { finished: "The files have come to their end.", stopped: "The service was told to stop." };
let shown = null;
let hasEnded = false;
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

function showHealthOf({ status, ended }) {
  const health = ended ?? (status.problem ? "unhealthy" : status.unlabelled_symbols ? "degraded" : "healthy");
  byId("instance").textContent = status.instance;
  showHealth(health, ended ? "" : health === "healthy" ? "profit" : "stop");
}

// Silence after an orderly end is no news.
function showLost(isRefused) {
  if (hasEnded && !isRefused) return;
  const since = heardAt ? ` What you see is from ${isoText(heardAt).slice(11, 19)} UTC.` : "";
  document.body.classList.remove("ended");
  document.body.classList.add("lost");
  showHealth("lost", "stop");
  alertWith(isRefused ? `Another run has this port: open the address that it gave.${since}` : `The service does not answer.${since} Trying again.`);
}

function problemText({ problem, unlabelled, unlabelled_symbols: lacking }) {
  const named = [...new Set(unlabelled.map(({ symbol }) => symbol))];
  const others = lacking > named.length ? ` and ${whole(lacking - named.length)} more` : "";
  return [
    problem && `The service has a problem: ${problem}.`,
    lacking && `Without labels: ${named.join(", ")}${others}. Their rows say why.`,
  ].filter(Boolean).join(" ");
}

function showService({ status, ended }) {
  document.body.classList.remove("lost");
  document.body.classList.toggle("ended", Boolean(ended));
  document.querySelector("main").hidden = false;
  alertWith(ended ? `${ENDINGS[ended]} This is how it stood at ${timeText(status.time)} UTC.` : problemText(status));
  byId("choose").hidden = status.names.length < 2;
  if (String(status.names) !== String(shown?.status.names) || rules.name !== shown.rules.name) {
    byId("name").replaceChildren(...status.names.map((name) => new Option(name)));
    byId("name").value = rules.name;
  }
}

async function show(state) {
  const selectAgain = saveSelection();
  holdHeights();
  useRules(state.rules);
  request.symbol = state.chosen?.symbol ?? "";
  showService(state);
  byId("rules").textContent = rulesSentence();
  showHeadline(state, shown);
  showLearners(state.learners);
  showSymbols(state);
  shown = state;
  const drawn = showChart(state);
  selectAgain();
  await drawn;
  document.body.classList.add("ready");
}

// Without a status in it, the service has not answered.
async function fetchState() {
  const query = new URLSearchParams({ ...request, page: PAGE, hidden: document.hidden && shown !== null });
  try {
    const answer = await fetch(`state?${query}`, { signal: AbortSignal.timeout(PATIENCE) });
    return answer.ok ? await answer.json() : { isRefused: answer.status === 403 };
  } catch {
    return {};
  }
}

// With `changes` to the request it asks at once, and an answer that is on its way no longer counts.
async function ask(changes) {
  Object.assign(request, changes);
  if (changes) writeAddress();
  clearTimeout(timer);
  const mine = ++asked;
  const state = await fetchState();
  if (mine !== asked) return;
  timer = setTimeout(ask, state.reading ? SECOND / 3 : SECOND);
  if (!state.status) return showLost(state.isRefused);
  hasEnded = Boolean(state.ended);
  showHealthOf(state);
  // What is replaced under a pressed button would lose its click, and a chart its drag.
  if (!state.symbols || (isPressed && !hasEnded)) return;
  heardAt = Date.now();
  await show(state);
}

// The table on the screen may not have caught up with the typing.
async function chooseFirstFound() {
  const first = (await fetchState()).symbols?.rows[0];
  if (first) ask({ symbol: first.symbol });
}

function askAsAddressed() {
  readAddress();
  ask();
}

addEventListener("pointerdown", (event) => (isPressed = !event.target.matches("select") && !event.button), true);
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (isPressed = false));
byId("name").onchange = ({ target }) => ask({ name: target.value });
byId("find").oninput = ({ target }) => ask({ find: target.value });
byId("find").onkeydown = ({ key }) => void (key === "Enter" && chooseFirstFound());
document.onvisibilitychange = () => ask();
onhashchange = askAsAddressed;
askAsAddressed();
