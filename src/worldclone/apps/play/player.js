// The server holds the walk; this page sends one action at a time and draws what comes back.

const STEP_MS = 80; // between steps while a key is held
const FIRST_REPEAT_MS = 200; // so that a tap is one step
const PLOTTED_STEPS = 240;
const TRAIL_STEPS = 2000;
const DECADES = [-4, -3, -2, -1, 0];
const COLOURS = ["#4fd1a5", "#f5b754", "#7aa7ff", "#f584b5", "#c4a1ff", "#ff8f6b"];
// Keys go by their place, so WASD works on any layout. A cell is a row and a column of the pad.
const MOVES = {
  forward: { sign: "↑", keys: ["ArrowUp", "KeyW"], cell: "1 / 2" },
  left: { sign: "←", keys: ["ArrowLeft", "KeyA"], cell: "2 / 1" },
  backward: { sign: "↓", keys: ["ArrowDown", "KeyS"], cell: "2 / 2" },
  right: { sign: "→", keys: ["ArrowRight", "KeyD"], cell: "2 / 3" },
  "forward-left": { sign: "↖", keys: [], cell: "1 / 1" },
  "forward-right": { sign: "↗", keys: [], cell: "1 / 3" },
  "strafe-left": { sign: "Q", keys: ["KeyQ"], cell: "3 / 1" },
  noop: { sign: "Space", keys: ["Space"], cell: "3 / 2" },
  "strafe-right": { sign: "E", keys: ["KeyE"], cell: "3 / 3" },
};

const $ = (id) => document.getElementById(id);

async function call(name, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(name, { method: "POST", headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return name === "gif" ? response.blob() : response.json();
}

// Requests go out one after another, so that no key press is lost or overtaken.
let latest = Promise.resolve();
let waiting = 0;
function inTurn(work) {
  waiting++;
  latest = latest
    .then(work)
    .then(
      () => ($("status").textContent = ""),
      (error) => {
        held.clear();
        stopWalking();
        $("status").textContent = error instanceof TypeError ? "The player has stopped." : error.message;
      },
    )
    .finally(() => waiting--);
  return latest;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
const shape = (tag, attributes) => set(document.createElementNS($("plot").namespaceURI, tag), attributes);

const game = await call("describe");
const [height, width] = game.size;
const colourOf = (clone) => COLOURS[clone % COLOURS.length];

// Pictures

const views = game.names.map((name, index) => {
  const figure = $("view").content.firstElementChild.cloneNode(true);
  const clone = index - game.real;
  figure.style.setProperty("--colour", clone < 0 ? "var(--ink)" : colourOf(clone));
  figure.querySelector("b").textContent = clone < 0 ? name : `clone: ${name}`;
  $("atlas").before(figure);
  const canvas = set(figure.querySelector("canvas"), { width, height, role: "img", "aria-label": name });
  return { context: canvas.getContext("2d"), note: figure.querySelector("small") };
});

function paint({ context }, encoded) {
  const [bytes, picture] = [atob(encoded), new ImageData(width, height)];
  picture.data.fill(255);
  for (let i = 0; i < bytes.length; i++) picture.data[i + Math.floor(i / 3)] = bytes.charCodeAt(i);
  context.putImageData(picture, 0, 0);
}

// The error curve

let errors = [];
function plot() {
  const box = $("plot").getBoundingClientRect();
  const [left, right, top, bottom] = [58, box.width - 14, 8, box.height - 16];
  const y = (decade) => top + (bottom - top) * Math.min(1, Math.max(0, decade / DECADES[0]));
  const x = (index) => left + ((right - left) * index) / Math.max(40, errors.length - 1);
  const grid = DECADES.flatMap((decade) => {
    const label = shape("text", { x: left - 8, y: y(decade) });
    label.textContent = (10 ** decade).toFixed(-decade);
    return [label, shape("line", { x1: left, x2: right, y1: y(decade), y2: y(decade) })];
  });
  const curves = errors[0].map((_, clone) => {
    const points = errors.map((row, index) => [x(index), y(Math.log10(row[clone]))]).join(" ");
    return shape("polyline", { points, stroke: colourOf(clone) });
  });
  $("plot").replaceChildren(...grid, ...curves);
}

// The map, whose y runs upwards

let trail = [];
let markSize = 1;
function layOutMap({ rings, turn }) {
  $("atlas").hidden = false;
  set($("free"), { d: rings.map((ring) => `M${ring.join(" ")}Z`).join("") });
  set($("ground"), { transform: `scale(1 -1) rotate(${(turn * 180) / Math.PI})` });
  const [cos, sin] = [Math.cos(turn), Math.sin(turn)];
  const turned = rings.flat().map(([x, y]) => [x * cos - y * sin, -x * sin - y * cos]);
  const [low, high] = [Math.min, Math.max].map((pick) =>
    [0, 1].map((axis) => turned.reduce((best, point) => pick(best, point[axis]), turned[0][axis])),
  );
  const sides = [high[0] - low[0], high[1] - low[1]];
  markSize = Math.max(...sides) / 40;
  const viewBox = [...low.map((v) => v - 2 * markSize), ...sides.map((v) => v + 4 * markSize)];
  set($("map"), { viewBox: viewBox.join(" ") });
}

function mark([x, y, cos, sin]) {
  trail = [...trail.slice(-TRAIL_STEPS), [x, y]];
  set($("trail"), { points: trail.join(" ") });
  const matrix = [cos, sin, -sin, cos].map((value) => value * markSize);
  set($("walker"), { transform: `matrix(${matrix} ${x} ${y})` });
}

function show(moment) {
  if (moment.step === 0) [errors, trail] = [[], []];
  moment.frames.forEach((frame, index) => paint(views[index], frame));
  $("step").textContent = moment.step;
  if (moment.pose && game.map) mark(moment.pose);
  if (game.real) {
    moment.errors.forEach((error, clone) => (views[clone + 1].note.textContent = `MSE ${error.toFixed(4)}`));
    errors = [...errors.slice(-PLOTTED_STEPS), moment.errors];
    plot();
  }
}

// Walking

const held = new Map(); // a key's code, or a pointer's id → its binding
const keys = new Map();
let route = [];
let routes = 0;
let timer;
let beat = 0;

function take(binding) {
  buttons.forEach((button, index) => button.classList.toggle("taken", index === binding));
  return inTurn(async () => show(await call("step", { binding })));
}

// Two keys take the action that does both, or else take turns.
function wanted() {
  const bindings = [...new Set(held.values())];
  const together = bindings.map((index) => game.bindings[index].move).sort().join("-");
  const both = game.bindings.findIndex(({ move }) => move === together);
  return both >= 0 ? both : bindings[beat++ % bindings.length];
}

function goOn(delay) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    if (!held.size && !route.length) return stopWalking();
    if (!waiting) take(held.size ? wanted() : route.shift());
    goOn(STEP_MS);
  }, delay);
}

function stopWalking() {
  route = [];
  routes++;
  clearTimeout(timer);
  set($("target"), { visibility: "hidden" });
  buttons.forEach((button) => button.classList.remove("taken"));
}

function press(source, binding) {
  stopWalking();
  held.set(source, binding);
  take(binding);
  goOn(held.size > 1 ? STEP_MS : FIRST_REPEAT_MS);
}

function restart() {
  stopWalking();
  inTurn(async () => show(await call("restart")));
}

let digits = 0;
const buttons = game.bindings.map(({ name, move }, binding) => {
  const digit = move ? 0 : ++digits;
  const { sign, keys: codes, cell } = MOVES[move] ?? { sign: digit <= 9 ? digit : "·", keys: [`Digit${digit}`] };
  codes.forEach((code) => keys.set(code, binding));
  const [button, label] = [document.createElement("button"), document.createElement("small")];
  label.textContent = button.title = name;
  button.append(sign, label);
  if (cell) button.style.gridArea = cell;
  button.onpointerdown = (event) => event.button === 0 && press(event.pointerId, binding);
  button.onclick = (event) => event.detail === 0 && take(binding); // by Enter, or a screen reader
  button.oncontextmenu = () => false;
  return button;
});
$("pad").append(...buttons);

onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (keys.has(event.code)) event.preventDefault();
  if (event.repeat) return;
  if (keys.has(event.code)) press(event.code, keys.get(event.code));
  else if (event.key.toLowerCase() === "r") restart();
};
onkeyup = (event) => held.delete(event.code);
onpointerup = onpointercancel = (event) => held.delete(event.pointerId);
onblur = () => held.clear();

$("map").onclick = (event) => {
  const toMap = $("ground").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toMap);
  stopWalking();
  const asked = routes;
  set($("target"), { cx: x, cy: y, r: markSize, visibility: "visible" });
  inTurn(async () => {
    const found = await call("route", { x, y });
    if (asked !== routes) return;
    route = found;
    goOn(0);
  });
};
$("restart").onclick = restart;
$("save").onclick = async () => {
  $("save").disabled = true;
  await inTurn(async () => {
    const href = URL.createObjectURL(await call("gif"));
    set(document.createElement("a"), { href, download: "walk.gif" }).click();
  });
  $("save").disabled = false;
};

$("world").textContent = game.world;
$("errors").hidden = !game.real;
if (game.map) layOutMap(game.map);
show(game.moment);
if (game.real) onresize = plot;
