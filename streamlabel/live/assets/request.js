// What the page asks the service for. The address keeps it through a reload.

const DEFAULTS = { name: "", symbol: "", find: "", sort: "symbol", reverse: false };
const request = { ...DEFAULTS };

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [field, otherwise] of Object.entries(DEFAULTS)) request[field] = given.get(field) ?? otherwise;
  request.reverse = request.reverse === "true";
  byId("find").value = request.find;
}

function writeAddress() {
  const chosen = Object.entries(request).filter(([field, value]) => value !== DEFAULTS[field]);
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
}
