// One variant's lane. It shows what the kernel derived, and derives nothing itself.

import { h } from "./page.js";

// The page stays the same size however long the call; the Recording has everything.
const MOST_ITEMS = 400;
const MOST_BARS = 600; // 48 s
const WAVE_HEIGHT = 64;

export class Lane {
  #status = h("span", "ll-status", "ready");
  #response = h("span", { className: "ll-response", title: "Last response time" });
  #reason = h("p", { className: "ll-reason", role: "alert" });
  #findings = h("div", "ll-findings");
  // As SVG, the waveform follows the theme and the lane's width with no redrawing.
  #paths = ["ll-user", "ll-agent", "ll-cut"].map((name) => svg("path", { class: name }));
  #transcript = h("div", { className: "ll-transcript", ariaLabel: "Transcript", tabIndex: 0 });
  #events = h("div", { className: "ll-events", ariaLabel: "Events", tabIndex: 0 });
  #counters = h("div", "ll-counters");
  /** Peaks of the user and the agent, and whether playback was cut. @type {number[][]} */
  #bars = [];
  #frame = 0;

  /**
   * @param {string} name
   * @param {string} note under the heading
   * @param {HTMLElement[]} extras for the heading
   * @param {(kind: string) => boolean} shows whether the filter lets a kind of event through
   */
  constructor(name, note, extras, shows) {
    this.shows = shows;
    this.#transcript.role = this.#events.role = "log";
    this.#events.ariaLive = "off";
    for (const list of [this.#transcript, this.#events, this.#findings]) noticeReading(list);
    const viewBox = `0 0 ${MOST_BARS} ${WAVE_HEIGHT}`;
    const picture = svg("svg", { viewBox, preserveAspectRatio: "none" }, ...this.#paths);
    const wave = h(
      "div",
      { role: "img", ariaLabel: "Waveform: you above, the agent below" },
      picture,
    );
    this.element = h(
      "section",
      { className: "ll-lane", ariaLabel: name },
      h("header", {}, h("strong", {}, name), this.#response, this.#status, ...extras),
      h("p", "ll-small", note),
      this.#reason,
      h("div", "ll-wave", wave, h("span", {}, "you"), h("span", {}, "agent")),
      h("div", "ll-panes", this.#transcript, this.#events),
      this.#counters,
      this.#findings,
    );
  }

  /** Show whichever parts of the lane have changed. @param {Partial<Message>} parts */
  update({ status, reason, response_ms, findings, transcript, rows, counters }) {
    if (status) this.#status.textContent = this.#status.dataset.status = status;
    if (reason) this.#reason.textContent = reason;
    if (response_ms) this.#response.textContent = `${Math.round(response_ms)} ms`;
    if (findings) upsert(this.#findings, findings, finding);
    if (transcript) upsert(this.#transcript, transcript, utterance);
    if (rows) upsert(this.#events, rows, (row) => this.#row(row));
    if (counters) this.#count(counters);
  }

  get over() {
    return ["failed", "ended"].includes(this.#status.textContent);
  }

  /** The line has closed, so no other status will come. */
  finish() {
    if (!this.over) this.update({ status: "ended" });
  }

  filter() {
    for (const row of this.#events.querySelectorAll("details"))
      row.hidden = !this.shows(row.dataset.kind ?? "");
  }

  /** @param {number} user @param {number} agent */
  addBar(user, agent) {
    if (this.over) return;
    if (this.#bars.push([user, agent, 0]) > MOST_BARS) this.#bars.shift();
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  markInterruption() {
    const last = this.#bars.at(-1);
    if (last) last[2] = 1;
  }

  /**
   * The tables keep their shape, so only figures that have changed are touched.
   * @param {string[][][]} tables
   */
  #count(tables) {
    if (!this.#counters.firstChild) this.#counters.append(...tables.map(table));
    const texts = tables.flat(2);
    this.#counters.querySelectorAll("th, td").forEach(({ firstChild: text }, index) => {
      if (text && text.nodeValue !== texts[index]) text.nodeValue = texts[index];
    });
  }

  #draw() {
    this.#frame = 0;
    const first = MOST_BARS - this.#bars.length - 0.5;
    this.#paths.forEach((path, track) => {
      const strokes = this.#bars.map((bar, index) => {
        if (track === 2) return bar[track] ? `M${first + index} 0v${WAVE_HEIGHT}` : "";
        const size = Math.max(1, Math.round((Math.sqrt(bar[track]) * WAVE_HEIGHT) / 2));
        return `M${first + index} ${(WAVE_HEIGHT * (track + 0.5) - size) / 2}v${size}`;
      });
      path.setAttribute("d", strokes.join(""));
    });
  }

  /** @param {any} row */
  #row({ t_s, kind, author, summary, json }) {
    const heading = [h("time", {}, t_s.toFixed(2)), h("b", {}, kind), h("span", {}, summary)];
    const row = h("details", {}, h("summary", { title: author }, ...heading), h("pre", {}, json));
    // The list scrolls, not the notebook, to show what was opened.
    row.onclick = () => row.open || setTimeout(() => this.#events.scrollTo(0, row.offsetTop));
    row.dataset.kind = kind;
    row.hidden = !this.shows(kind);
    return row;
  }
}

/** @param {string} tag @param {Record<string, string>} attributes @param {Node[]} children */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Mark a list from when the user scrolls back until they return to its end. Its position alone
 * would not tell, as a list that grows while out of sight is left behind too.
 * @param {HTMLElement} list
 */
function noticeReading(list) {
  let lastTop = 0;
  list.onscroll = () => {
    const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 30;
    if (atEnd || list.scrollTop < lastTop) list.toggleAttribute("data-reading", !atEnd);
    lastTop = list.scrollTop;
  };
  new ResizeObserver(() => {
    follow(list);
    lastTop = list.scrollTop;
  }).observe(list);
}

/** @param {HTMLElement} list */
function follow(list) {
  if (!list.matches("[data-reading], :has([open])")) list.scrollTop = list.scrollHeight;
}

/**
 * Apply changes to a list whose items have keys, and follow its end unless the user is reading.
 * @param {HTMLElement} list
 * @param {[number, any][]} changes in order of key; an item of null is removed
 * @param {(item: any) => HTMLElement} build
 */
function upsert(list, changes, build) {
  for (const [key, item] of changes) {
    let before = /** @type {HTMLElement | null} */ (list.lastElementChild);
    while (before && Number(before.dataset.key) > key)
      before = /** @type {HTMLElement | null} */ (before.previousElementSibling);
    const old = Number(before?.dataset.key) === key ? before : null;
    if (item) {
      const element = build(item);
      element.dataset.key = String(key);
      element.toggleAttribute("open", Boolean(old?.hasAttribute("open")));
      if (before) before.after(element);
      else list.prepend(element);
      if (old?.contains(document.activeElement)) element.querySelector("summary")?.focus();
    }
    old?.remove();
  }
  while (list.children.length > MOST_ITEMS) list.firstElementChild?.remove();
  follow(list);
}

/** @param {{speaker: string, author: string | null, text: string, interrupted: boolean}} item */
function utterance({ speaker, author, text, interrupted }) {
  const who = h("b", {}, speaker === "user" ? "you" : "agent");
  const words = h("span", { dir: "auto" }, text, interrupted ? h("i", {}, " (interrupted)") : "");
  if (author) words.dataset.author = author;
  return h("p", `ll-${speaker}`, who, words);
}

/** @param {{code: string, severity: string, message: string, fix: string}} item */
function finding({ code, severity, message, fix }) {
  const heading = h("summary", {}, h("b", {}, `${severity}: ${code}`), " ", message);
  return h("details", `ll-${severity}`, heading, h("pre", {}, fix));
}

/** @param {string[][]} rows the first is the heading */
function table(rows) {
  const cells = rows.map((row, y) => row.map((text, x) => h(x && y ? "td" : "th", {}, text)));
  return h("table", {}, ...cells.map((row) => h("tr", {}, ...row)));
}
