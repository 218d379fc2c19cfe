// The preflight: tries each thing that a call needs, the way a call uses it.

import { asking, Device, explain, speakerContext } from "./devices.js";
import { Line, NO_PROXY, WAITING } from "./line.js";
import { h } from "./page.js";

const PATIENCE_MS = 5000;

/** @typedef {[passed: boolean, sentence: string]} Result */

/** Whether `condition` comes true in time. @param {() => unknown} condition */
async function eventually(condition) {
  for (let waited = 0; !condition() && waited < PATIENCE_MS; waited += 100)
    await new Promise((wake) => setTimeout(wake, 100));
  return Boolean(condition());
}

/** @param {MediaStream} stream @returns {Promise<Result>} */
async function microphone(stream) {
  const context = new AudioContext();
  const analyser = context.createAnalyser();
  const samples = new Float32Array(analyser.fftSize);
  context.createMediaStreamSource(stream).connect(analyser);
  let heard = false;
  await eventually(() => {
    analyser.getFloatTimeDomainData(samples);
    heard ||= samples.some(Boolean);
    return heard;
  });
  context.close();
  const { label } = stream.getTracks()[0];
  if (heard) return [true, `${label} picks up sound.`];
  return [false, `${label} gives only silence, so unmute it or choose another in the browser.`];
}

/** @param {MediaStream} stream @returns {Promise<Result>} */
async function camera(stream) {
  const video = h("video", { srcObject: stream, muted: true });
  const pen = /** @type {CanvasRenderingContext2D} */ (h("canvas").getContext("2d"));
  video.play().catch(() => {}); // no picture is reported below
  const lit = await eventually(() => {
    pen.drawImage(video, 0, 0, 16, 16);
    return pen.getImageData(0, 0, 16, 16).data.some((value, i) => i % 4 < 3 && value > 16);
  });
  const { label } = stream.getTracks()[0];
  if (lit) return [true, `${label} gives a picture.`];
  return [false, `${label} gives a black picture, so uncover it or choose another in the browser.`];
}

/** @param {AudioContext} context @returns {Promise<Result>} */
async function speaker(context) {
  const tone = context.createOscillator();
  const end = context.currentTime + 0.4;
  tone.connect(new GainNode(context, { gain: 0.1 })).connect(context.destination);
  tone.start();
  tone.stop(end);
  if (await eventually(() => context.currentTime > end))
    return [true, "A tone was played; if you did not hear it, check the volume and the output."];
  return [false, "The browser would not play sound, so allow sound for this site and try again."];
}

/** @param {View} view */
export function render({ model, el, signal }) {
  const button = h("button", "ll-primary", "Test my devices");
  const results = h("div", { className: "ll-results", role: "status" });
  const progress = h("p", "ll-progress");
  const report = (/** @type {string} */ name, /** @type {Result} */ [passed, sentence]) => {
    const verdict = h("b", {}, `${name}: ${passed ? "OK" : "failed"}`);
    progress.before(h("p", passed ? "ll-note" : "ll-error", verdict, " ", sentence));
  };
  el.append(h("div", "ll-console", h("div", "ll-row", button), results));
  el.dataset.lmSuppressShortcuts = "true";

  button.onclick = () => {
    button.disabled = true;
    progress.textContent = WAITING;
    results.replaceChildren(progress);
    const context = speakerContext();
    const line = new Line(model, ({ type, text }) => {
      if (type === "hello") testAll().finally(() => line.close());
      if (type !== "closed") return;
      if (text) report("Connection", [false, text]);
      progress.remove();
      device.close();
      context.close();
      button.disabled = false;
    });
    const device = new Device(model, line);
    signal.addEventListener("abort", () => line.close());

    async function testAll() {
      report("Proxy", line.overComm ? [false, NO_PROXY] : [true, "Audio has a line of its own."]);
      for (const [name, kind, test] of /** @type {const} */ ([
        ["Microphone", "microphone", microphone],
        ["Camera", "camera", camera],
      ])) {
        try {
          progress.textContent = asking(kind);
          const stream = context.state === "closed" ? undefined : await device.open(kind);
          if (!stream) return;
          progress.textContent = `Testing the ${kind}${kind === "camera" ? "" : ": say something"}.`;
          report(name, await test(stream));
        } catch (error) {
          report(name, [false, `${explain(kind, error)}.`]);
        }
        device.close();
      }
      progress.textContent = "Testing the speaker.";
      report("Speaker", await speaker(context));
    }
  };
}
