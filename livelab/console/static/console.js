// The console's view. A call belongs to the panel that started it, and ends when that leaves the page.

import { Call } from "./call.js";
import { Controls } from "./controls.js";
import { asking, explain } from "./devices.js";
import { Lane } from "./lane.js";
import { NO_PROXY, WAITING } from "./line.js";
import { h } from "./page.js";

/** @typedef {{name: string, label: string, added: string[], manual: boolean}} Variant */

const UPLOAD = 3;
const MOST_UPLOAD_MB = 8; // the socket takes no longer frame
const MOVE_MS = 2000; // how long a call waits for its cell to reappear somewhere else
const REMOVED = "The call ended because its console was taken off the page.";
const LOST = "The call ended because the connection to the kernel was lost.";
const MUTED = "The microphone is muted. Press Mute to turn it on, and then hold to talk.";

class Panel {
  /** @type {Call | undefined} */
  call;
  /** @type {Lane[]} */
  lanes = [];
  /** The filter's checkbox for each kind of event. @type {Map<string, HTMLInputElement>} */
  kinds = new Map();
  audible = 0;
  ready = false;
  label = h("p", "ll-label");
  notices = h("div", { className: "ll-notices", role: "status" });
  video = h("video", { muted: true, playsInline: true, hidden: true, ariaLabel: "Preview" });
  still = h("img", { hidden: true, alt: "The image being sent" });
  grid = h("div", "ll-lanes");
  filter = h("div", { className: "ll-row ll-filter", role: "group", ariaLabel: "Kinds of event" });
  where = h("p", "ll-small");
  /** Whether the lanes show a call, going on or finished. */
  used = false;
  #leaving = 0;

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.controls = new Controls(model);
    const { toolbar, composer } = this.controls;
    const top = h("div", "ll-top", h("div", {}, this.label, toolbar, composer));
    top.append(this.video, this.still);
    this.element = h("div", "ll-console", top, this.notices, this.grid, this.filter, this.where);
    this.element.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes Enter and the arrows
    this.#wire();
    this.#layOut(model.get("variants"));
    model.on("change:variants", () => this.#changeLanes(model.get("variants")));
  }

  /** @param {HTMLElement} view */
  enter(view) {
    clearTimeout(this.#leaving);
    view.append(this.element);
    this.video.play().catch(() => {}); // leaving the page paused it; it may have no stream
  }

  leave() {
    this.#leaving = setTimeout(() => this.call?.line.close(this.ready ? REMOVED : ""), MOVE_MS);
  }

  /** A call stays on the screen until the next one begins. @param {Variant[]} variants */
  #changeLanes(variants) {
    if (!this.used) return this.#layOut(variants);
    this.#say("next", `Lanes of the next call: ${variants.map(({ name }) => name).join("; ")}`);
  }

  #wire() {
    const { start, stop, mute, talk, camera, screen, ...inputs } = this.controls;
    const send = (/** @type {Message} */ message) => {
      if (message.type !== "stop") this.#say("problem");
      this.call?.line.send(message);
    };
    start.onclick = () => (this.ready ? this.#syncMicrophone() : this.#start());
    stop.onclick = () => {
      if (!this.ready) this.call?.line.close();
      send({ type: "stop" });
      this.#release();
    };
    mute.onchange = () => this.#syncMicrophone();
    talk.onchange = () => {
      if (talk.on && mute.on) this.#say("microphone", MUTED);
      send({ type: talk.on ? "activity_start" : "activity_end" });
    };
    camera.onchange = () => this.#syncVideo(screen);
    screen.onchange = () => this.#syncVideo(camera);
    inputs.sendText.onclick = () => {
      if (inputs.text.value.trim()) send({ type: "text", text: inputs.text.value });
      inputs.text.value = "";
    };
    inputs.sendSample.onclick = () => send({ type: "sample", name: inputs.sample.value });
    inputs.file.onchange = () => {
      for (const file of inputs.file.files ?? []) this.#upload(file);
      inputs.file.value = "";
    };
  }

  /** @param {Variant[]} variants */
  #layOut(variants) {
    const labels = [...new Set(variants.map(({ label }) => label))];
    const notes = variants.map(({ added }) =>
      added[0] ? `The lab added ${added.join(", ")}` : "",
    );
    const alike = new Set(notes).size === 1;
    this.label.replaceChildren(h("b", {}, labels.join("\n")), h("span", {}, alike ? notes[0] : ""));
    this.label.classList.toggle("ll-simulated", labels[0].startsWith("SIMULATED"));
    this.controls.talk.element.hidden = !variants.some(({ manual }) => manual);
    if (this.audible >= variants.length) this.audible = 0;
    const name = `listen-${Math.random()}`;
    this.lanes = variants.map((variant, index) => {
      const radio = h("input", { type: "radio", name, checked: index === this.audible });
      radio.ariaLabel = `Listen to ${variant.name}`;
      radio.onchange = () => {
        this.audible = index;
        this.call?.line.listen(index);
      };
      const extras = variants.length > 1 ? [h("label", {}, radio, "listen")] : [];
      return new Lane(variant.name, alike ? "" : notes[index], extras, (kind) => this.#shows(kind));
    });
    this.grid.replaceChildren(...this.lanes.map((lane) => lane.element));
  }

  /** @param {string} kind */
  #shows(kind) {
    if (!this.kinds.has(kind)) {
      const box = h("input", { type: "checkbox", checked: true });
      box.onchange = () => {
        for (const lane of this.lanes) lane.filter();
      };
      this.kinds.set(kind, box);
      this.filter.append(h("label", {}, box, kind));
    }
    return Boolean(this.kinds.get(kind)?.checked);
  }

  /** Show one sentence on a topic, or with no text take it away. @param {string} topic */
  #say(topic, text = "") {
    this.notices.querySelector(`.ll-${topic}`)?.remove();
    if (text) this.notices.append(h("p", `ll-${topic}`, text));
  }

  #start() {
    this.call?.line.close();
    this.notices.replaceChildren();
    this.#say("progress", WAITING);
    this.call = new Call(this.model, this.video, (message) => this.#receive(message));
    this.controls.show("starting");
  }

  /** @param {Message} message */
  #receive(message) {
    const { type, tracks } = message;
    if (type === "levels" && this.ready) {
      const user = Math.max(message.microphone, tracks.at(-1));
      this.controls.level.value = Math.sqrt(message.microphone);
      for (const [index, lane] of this.lanes.entries()) lane.addBar(user, tracks[index]);
    } else if (type === "lane") {
      this.lanes[message.track].update(message);
      if (message.status === "failed" && message.track === this.audible && this.ready) {
        const next = this.lanes.find((lane) => !lane.over);
        next?.element.querySelector("input")?.click();
      }
    } else if (type === "flush" && this.ready) this.lanes[message.track]?.markInterruption();
    else if (type === "notice") this.#say(message.topic ?? "problem", message.text);
    else if (type === "recording") this.where.textContent = message.text;
    else if (type === "still") {
      this.still.hidden = !message.jpeg;
      if (message.jpeg) this.still.src = `data:image/jpeg;base64,${message.jpeg}`;
    } else if (type === "hello") {
      this.#say("progress", "Getting ready. The simulator downloads its speech models only once.");
      if (this.call?.line.overComm) this.#say("proxy", NO_PROXY);
    } else if (type === "ready") this.#begin(message.variants);
    else if (type === "unplugged") {
      const { mute, camera, screen } = this.controls;
      if (message.kind === "microphone") mute.set(true);
      else (message.kind === "camera" ? camera : screen).set(false);
      if (message.kind !== "screen") this.#say("problem", `The ${message.kind} was disconnected.`);
    } else if (type === "ending") this.#release();
    else if (type === "closed") {
      if (message.text || this.ready) this.#say("problem", message.text || LOST);
      this.#release();
      this.call = undefined;
      for (const lane of this.lanes) lane.finish();
    }
  }

  /** The kernel is ready: open the devices, and only then the model's connections. */
  async #begin(/** @type {Variant[]} */ variants) {
    const { call } = this;
    if (!call) return;
    this.#layOut(variants);
    this.used = true;
    await call.openSpeaker(variants.length).catch((why) => call.line.report("The speaker", why));
    if (call.released) return;
    call.line.listen(this.audible);
    this.ready = true;
    await this.#syncMicrophone();
    if (call.released) return;
    call.line.send({ type: "begin" });
    const retry = !this.controls.start.disabled;
    this.controls.show("live");
    this.controls.start.disabled = !retry;
    this.#syncVideo();
  }

  async #syncMicrophone() {
    if (!this.ready) return;
    const { start, mute } = this.controls;
    this.#say("microphone");
    start.disabled = true;
    try {
      await this.#whileAsking("microphone", this.call?.setMicrophone(!mute.on));
    } catch (error) {
      this.#say("microphone", `${explain("microphone", error)}; until then, type or send a clip.`);
      start.disabled = false; // pressing it again asks again
    }
  }

  /** @param {{on: boolean}} [other] the source that gives way, as the model sees one picture */
  async #syncVideo(other) {
    const { camera, screen } = this.controls;
    if (other) other.on = false;
    if (!this.ready) return;
    const kind = screen.on ? "screen" : camera.on ? "camera" : null;
    this.#say("video");
    this.video.hidden = !kind;
    try {
      await this.#whileAsking(kind ?? "camera", this.call?.setVideo(kind));
    } catch (error) {
      camera.on = screen.on = false;
      this.video.hidden = true;
      this.#say("video", `${explain(kind ?? "camera", error)}.`);
    }
  }

  /**
   * @param {import("./devices.js").Kind} kind
   * @param {Promise<void> | undefined} opening
   */
  async #whileAsking(kind, opening) {
    this.#say("progress", asking(kind));
    const note = this.notices.lastElementChild;
    await opening?.finally(() => note?.remove());
  }

  /** @param {File} file */
  async #upload(file) {
    this.#say("problem");
    if (file.size > MOST_UPLOAD_MB * 1e6) {
      const advice = "send it from a cell, with send_audio() or send_image()";
      return this.#say("problem", `${file.name} is over ${MOST_UPLOAD_MB} MB, so ${advice}.`);
    }
    const heading = JSON.stringify({ name: file.name, image: file.type.startsWith("image/") });
    const frame = await new Blob([Uint8Array.of(UPLOAD), heading, "\n", file]).arrayBuffer();
    this.call?.line.send(frame);
  }

  #release() {
    this.ready = false;
    this.call?.release();
    this.video.hidden = this.still.hidden = true;
    this.#say("progress");
    this.controls.show("idle");
  }
}

/** The panel of each widget whose view was removed. @type {WeakMap<Model, Panel>} */
const removed = new WeakMap();

/**
 * Moving a cell removes its view and makes another, so a new view takes over the old one's panel.
 * @param {View} view
 */
export function render({ model, el, signal }) {
  if (signal.aborted) return;
  const panel = removed.get(model) ?? new Panel(model);
  removed.delete(model);
  panel.enter(el);
  signal.addEventListener("abort", () => {
    removed.set(model, panel);
    panel.leave();
  });
}
