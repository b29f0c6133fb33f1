// Stands in for the player's connection.js in an exported page: the clone runs in the browser.

import { InferenceSession, Tensor, env } from "onnxruntime-web";

const ARRAYS = { float32: Float32Array, int32: Int32Array, int64: BigInt64Array };
const contents = JSON.parse(document.getElementById("contents").textContent);

async function unpack(text) {
  const { body } = await fetch(`data:application/gzip;base64,${text}`);
  return new Response(body.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

env.wasm.numThreads = 1; // a page from disk gets no shared memory
env.wasm.wasmBinary = await unpack(contents.runtime);
const open = async (file) => InferenceSession.create(await unpack(contents.graphs[file]));
const [step, decode] = [await open("step.onnx"), await open("decode.onnx")];
const starts = Object.entries(contents.starts);
for (const [, start] of starts) start.data = new ARRAYS[start.type](await unpack(start.data));

let state, moment;
let [restarts, revision] = [0, 0];

async function show(count) {
  const { frame } = await decode.run({ latent: state.state_latent });
  const frames = [btoa(Array.from(frame.data, (byte) => String.fromCharCode(byte)).join(""))];
  moment = { revision: ++revision, step: count, frames, pose: [...state.state_latent.data] };
  return moment;
}

const calls = {
  restart() {
    const rows = starts.map(([name, { type, dims, data }]) => {
      const [row, length] = [restarts % dims[0], data.length / dims[0]];
      return [name, new Tensor(type, data.slice(row * length, (row + 1) * length), [1, ...dims.slice(1)])];
    });
    state = Object.fromEntries(rows);
    restarts++;
    return show(0);
  },
  async step({ binding }) {
    const taken = contents.actions[binding];
    const action = taken.length ? new Tensor("float32", taken, [1, taken.length]) : new Tensor("int64", [taken], [1]);
    const next = await step.run({ ...state, action });
    state = Object.fromEntries(starts.map(([name]) => [name, next[name.replace("state_", "next_")]]));
    return show(moment.step + 1);
  },
  walk: () => ({ past: { trail: [], errors: [] }, moment }),
};

export const call = async (name, body) => calls[name](body);
export const watch = () => {};

export async function describe() {
  await calls.restart();
  return { ...contents.game, walk: calls.walk() };
}
