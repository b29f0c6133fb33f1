// The server holds the walk; this page sends one action at a time and draws what comes back.

import { call, describe, watch } from "./connection.js";

const STEP_MS = 80; // between steps while a key is held
const FIRST_REPEAT_MS = 200; // so that a tap is one step
const REMARK_MS = 4000;
const CAPTION_PIXELS = 44;
const SILENT = "The player does not answer. It has been stopped or paused.";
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

const say = (words) => ($("status").textContent = words);

// Requests go out one after another, so that no key press is lost or overtaken.
let latest = Promise.resolve();
let waiting = 0;
let alive = true;
function inTurn(work) {
  waiting++;
  latest = latest
    .then(() => alive && work())
    .catch((error) => {
      letGo();
      if (error instanceof TypeError) setAlive(false);
      else say(error.message);
    })
    .finally(() => waiting--);
  return latest;
}

function setAlive(now) {
  if (now === alive) return;
  alive = now;
  letGo();
  say(alive ? "" : SILENT);
  document.body.classList.toggle("silent", !alive);
  for (const button of document.querySelectorAll("button")) button.disabled = !alive;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
const shape = (tag, attributes) => set(document.createElementNS($("plot").namespaceURI, tag), attributes);

const game = await describe();
const [height, width] = game.size;
const colourOf = (clone) => COLOURS[clone % COLOURS.length];

// Pictures

const views = game.views.map(({ name, grade, verdict }, index) => {
  const figure = $("view").content.firstElementChild.cloneNode(true);
  const clone = index - game.source;
  figure.style.setProperty("--colour", clone < 0 ? "var(--ink)" : colourOf(clone));
  figure.querySelector("b").textContent = name;
  Object.assign(figure.querySelector("mark"), { textContent: grade, className: grade, title: verdict, hidden: !grade });
  if (clone >= 0) $("verdicts").append(Object.assign(document.createElement("li"), { textContent: `${name}. ${verdict}` }));
  $("atlas").before(figure);
  const canvas = set(figure.querySelector("canvas"), { width, height, role: "img", "aria-label": name });
  return { context: canvas.getContext("2d"), note: figure.querySelector("small") };
});

// The number of columns that makes the pictures largest, with all of them on the screen.
function arrange() {
  const [box, count] = [$("views").getBoundingClientRect(), views.length + Boolean(game.map)];
  const scale = (columns) =>
    Math.min(box.width / columns / width, (box.height / Math.ceil(count / columns) - CAPTION_PIXELS) / height);
  const choices = Array.from({ length: count }, (_, index) => index + 1);
  const columns = choices.reduce((best, other) => (scale(other) > scale(best) ? other : best));
  $("views").style.setProperty("--columns", columns);
  $("views").style.setProperty("--width", `${scale(columns) * width}px`);
  $("views").style.setProperty("--height", `${scale(columns) * height + CAPTION_PIXELS}px`);
}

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
  trail = [...trail, [x, y]].slice(-game.kept.trail);
  set($("trail"), { points: trail.join(" ") });
  const matrix = [cos, sin, -sin, cos].map((value) => value * markSize);
  set($("walker"), { transform: `matrix(${matrix} ${x} ${y})` });
}

// Every tab shares one walk. A revision out of sequence means that another tab has moved it.

let revision;
function draw(moment) {
  revision = moment.revision;
  moment.frames.forEach((frame, index) => paint(views[index], frame));
  $("step").textContent = moment.step;
  if (game.map) mark(moment.pose);
  if (game.source) {
    moment.errors.forEach((error, clone) => (views[clone + 1].note.textContent = `MSE ${error.toFixed(4)}`));
    errors = [...errors, moment.errors].slice(-game.kept.errors);
    plot();
  }
}

function drawWalk({ past, moment }) {
  ({ trail, errors } = past);
  draw(moment);
}

const catchUp = async () => drawWalk(await call("walk"));
const show = (moment) => (moment.step && moment.revision === revision + 1 ? draw(moment) : catchUp());

// Walking

const held = new Map(); // a key's code, or a pointer's id → its binding
const keys = new Map();
let onRoute = false;
let routes = 0;
let timer;
let beat = 0;

function take(binding) {
  say("");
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
    if (!held.size && !onRoute) return stopWalking();
    if (!waiting && held.size) take(wanted());
    else if (!waiting) inTurn(follow);
    goOn(STEP_MS);
  }, delay);
}

async function follow() {
  const [asked, moment] = [routes, await call("follow")];
  if (moment) await show(moment);
  else if (asked === routes) onRoute = false;
}

function letGo() {
  held.clear();
  stopWalking();
}

function stopWalking() {
  onRoute = false;
  routes++;
  clearTimeout(timer);
  set($("target"), { visibility: "hidden" });
  buttons.forEach((button) => button.classList.remove("taken"));
}

function press(source, binding) {
  if (!alive) return;
  stopWalking();
  held.set(source, binding);
  take(binding);
  goOn(held.size > 1 ? STEP_MS : FIRST_REPEAT_MS);
}

function restart() {
  if (!alive) return;
  say("");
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
  button.onclick = (event) => event.detail === 0 && take(binding); // by Enter, Space or a screen reader
  button.oncontextmenu = () => false;
  return button;
});
$("pad").append(...buttons);

onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.code === "Space" && event.target.matches("button")) return;
  if (keys.has(event.code)) event.preventDefault();
  if (event.repeat) return;
  if (keys.has(event.code)) press(event.code, keys.get(event.code));
  else if (event.code === "KeyR" || event.key.toLowerCase() === "r") restart();
};
// A handler that returns false cancels its event, and with it a button's answer to Space.
onkeyup = (event) => void held.delete(event.code);
onpointerup = onpointercancel = (event) => void held.delete(event.pointerId);
// A clicked button gives up the focus, or Space would press it again.
onclick = (event) => event.detail && document.activeElement.blur();
onblur = () => held.clear();

$("map").onclick = (event) => {
  if (!alive || !game.served) return;
  const toMap = $("ground").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toMap);
  letGo();
  const asked = routes;
  set($("target"), { cx: x, cy: y, r: markSize, visibility: "visible" });
  inTurn(async () => {
    const { goal, remark } = await call("route", { x, y });
    if (asked !== routes) return;
    say(remark);
    setTimeout(() => $("status").textContent === remark && say(""), REMARK_MS);
    set($("target"), { cx: goal[0], cy: goal[1] });
    onRoute = true;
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
  $("save").disabled = !alive;
};

$("world").textContent = game.world;
$("save").hidden = $("hint").hidden = !game.served; // an exported page has no planner and no GIFs
$("errors").hidden = !game.source;
if (game.map) layOutMap(game.map);
drawWalk(game.walk);
new ResizeObserver(arrange).observe($("views"));
if (game.source) onresize = plot;
watch((current) => {
  setAlive(current !== null);
  if (alive && current > revision && !waiting) inTurn(catchUp);
});
