// The console's buttons and fields. They hold what the user asked for, and act on nothing.

import { h } from "./page.js";

/** @param {string} text */
const button = (text) => h("button", { type: "button" }, text);

/** A button that stays down. */
class Toggle {
  onchange = () => {};

  /** @param {string} text @param {boolean} on */
  constructor(text, on = false) {
    this.element = button(text);
    this.on = on;
  }

  get on() {
    return this.element.ariaPressed === "true";
  }

  set on(value) {
    this.element.ariaPressed = String(value);
  }

  /** @param {boolean} value */
  set(value) {
    if (value === this.on) return;
    this.on = value;
    this.onchange();
  }

  onClick() {
    this.element.onclick = () => this.set(!this.on);
    return this;
  }

  /** Stay down only while held, by pointer, Space or Enter. */
  whileHeld() {
    const { element } = this;
    element.onpointerdown = ({ pointerId }) => {
      element.setPointerCapture(pointerId);
      this.set(true);
    };
    element.onkeydown = ({ key }) => void ([" ", "Enter"].includes(key) && this.set(true));
    element.onlostpointercapture = element.onkeyup = element.onblur = () => this.set(false);
    return this;
  }
}

export class Controls {
  start = button("Start");
  stop = button("Stop");
  mute = new Toggle("Mute").onClick();
  talk = new Toggle("Hold to talk").whileHeld();
  camera = new Toggle("Camera").onClick();
  screen = new Toggle("Share screen").onClick();
  level = h("meter", { ariaLabel: "Microphone level" });
  text = h("input", { ariaLabel: "Message", placeholder: "Type a message", dir: "auto" });
  sendText = button("Send");
  sample = h("select", { ariaLabel: "Sample clip" });
  sendSample = button("Play clip");
  file = h("input", { type: "file", accept: "audio/*,image/*,video/webm", hidden: true });
  #upload = button("Upload clip or image");
  composer = h(
    "fieldset",
    "ll-row",
    this.text,
    this.sendText,
    this.sample,
    this.sendSample,
    this.#upload,
    this.file,
  );
  toolbar = h(
    "div",
    "ll-row",
    this.start,
    this.stop,
    this.talk.element,
    this.mute.element,
    this.level,
    this.camera.element,
    this.screen.element,
  );

  /** @param {Model} model */
  constructor(model) {
    this.start.className = "ll-primary";
    this.text.maxLength = 1e6; // a frame far longer would close the socket
    this.camera.on = model.get("camera");
    this.sample.append(...model.get("samples").map((/** @type {string} */ s) => new Option(s)));
    this.#upload.onclick = () => this.file.click();
    // Not a form, as JupyterLab cancels the Enter that would submit one.
    this.text.onkeydown = ({ key, isComposing }) => {
      if (key === "Enter" && !isComposing) this.sendText.click();
    };
    this.show("idle");
  }

  /** @param {"idle" | "starting" | "live"} state */
  show(state) {
    const focused = document.activeElement;
    this.start.disabled = state !== "idle";
    this.stop.disabled = state === "idle";
    for (const control of [this.composer, this.talk.element, this.screen.element])
      control.disabled = state !== "live";
    // A disabled button would drop the keyboard's place.
    if (focused === this.start && this.start.disabled) this.stop.focus();
    if (focused === this.stop && this.stop.disabled) this.start.focus();
    if (state !== "idle") return;
    this.talk.on = this.screen.on = false;
    this.level.value = 0;
  }
}
