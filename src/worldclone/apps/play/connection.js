// Calls to the server, and a watch on whether it is still there and still the same.

const WATCH_MS = 400;
const PATIENCE_MS = 1200;

async function post(name, body, signal) {
  const headers = { "Content-Type": "application/json", "Game-Id": gameId };
  const response = await fetch(name, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (response.status === 409) {
    location.reload(); // another player has taken the port
    return new Promise(() => {});
  }
  if (!response.ok) throw new Error(await response.text());
  return name === "gif" ? response.blob() : response.json();
}

let gameId = "";
export const call = (name, body = {}) => post(name, body);

export async function describe() {
  const game = await call("describe");
  gameId = game.id;
  return game;
}

// Reports the walk's revision, or null while the server does not answer.
export async function watch(report) {
  report(await post("revision", {}, AbortSignal.timeout(PATIENCE_MS)).catch(() => null));
  setTimeout(() => watch(report), WATCH_MS);
}
