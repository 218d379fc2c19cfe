// The replay page: one playhead over lanes, lists and frames that are already in the document.

/**
 * @typedef {{kind: string, t_s: number, end_s: number, text: string}} Mark
 * @typedef {object} Run
 * @property {number} step_s The time that one peak covers.
 * @property {Record<string, number[]>} peaks Of each speaker, from 0 to 99.
 * @property {Mark[]} marks
 * @property {[number, string][]} frames A time, and a key of the page's images.
 */

/** @param {string} selector @param {ParentNode} root */
const all = (selector, root = document) =>
  /** @type {HTMLElement[]} */ ([...root.querySelectorAll(selector)]);
/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} value @param {number} low @param {number} high */
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
/** @param {HTMLElement} row */
const timeOf = (row) => Number(row.dataset.t);

/** @typedef {Record<string, string>} Texts */
/** @type {{duration_s: number, glyphs: Texts, images: Texts, runs: Run[]}} */
const page = JSON.parse(element("data").textContent ?? "");
const audio = /** @type {HTMLAudioElement} */ (element("audio"));
const slider = /** @type {HTMLInputElement} */ (element("slider"));
const lanes = all(".lane");
const panels = all(".panels");
/** @type {HTMLElement[][][]} The rows of each run's transcript and events, once it is chosen. */
const lists = [];
/** @type {Map<number, string>} */
const sounds = new Map();
/** @type {Set<Element>} */
const inView = new Set();
const view = { from_s: 0, span_s: Math.min(page.duration_s, 60) };
let chosen = 0;
let now_s = 0;
let playing = false;
let tickedAt_ms = 0;
let nextFrame = 0;
/** @type {HTMLElement | undefined} The row last picked, since several can share a moment. */
let picked;

/** Makes a run's rows and its sound. A page of many runs would be slow to make them all.
 * @param {number} index */
function unpack(index) {
  /** @type {[number, string, string, string, string][]} */
  const events = JSON.parse(all("script.event-rows")[index].textContent);
  const [list] = all(".events", panels[index]);
  for (const [t_s, kind, author, summary, detail] of events) {
    const row = list.appendChild(make("div", "line"));
    Object.assign(row.dataset, { t: t_s, detail });
    const rest = make("span", "", make("span", "soft", author), ` ${summary}`);
    row.append(make("span", "soft", `${t_s.toFixed(2)} s`), make("b", "", kind), rest);
  }
  lists[index] = all(".rows", panels[index]).map((rows) => all("[data-t]", rows));
  const text = atob(all("script.sound")[index].textContent);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  if (text) sounds.set(index, URL.createObjectURL(new Blob([bytes], { type: "audio/mpeg" })));
}

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function make(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** An event's JSON, indented. One that was cut short does not parse. @param {string} json */
function indented(json) {
  try {
    return JSON.stringify(JSON.parse(json), null, 2);
  } catch {
    return json;
  }
}

/** Outlines and stripes a stretch in which the agent should have been heard.
 * @param {CanvasRenderingContext2D} pen
 * @param {number} left @param {number} top @param {number} right @param {number} height */
function hatch(pen, left, top, right, height) {
  pen.save();
  pen.strokeStyle = getComputedStyle(all(".legend .gap")[0]).color;
  pen.lineWidth = 1;
  pen.beginPath();
  pen.rect(left, top, Math.max(right - left, 1), height);
  pen.stroke();
  pen.clip();
  for (let x = left - height; x < right; x += 9) {
    pen.moveTo(x, top + height);
    pen.lineTo(x + height, top);
  }
  pen.stroke();
  pen.restore();
}

/** @param {HTMLElement} lane */
function drawLane(lane) {
  const run = page.runs[lanes.indexOf(lane)];
  const canvas = /** @type {HTMLCanvasElement} */ (lane.querySelector("canvas"));
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const per_s = width / view.span_s;
  const [top, track] = [18, (height - 24) / 2];
  for (const [row, who] of ["user", "agent"].entries()) {
    pen.fillStyle = getComputedStyle(all(`.legend .${who}`)[0]).color;
    const index = (/** @type {number} */ x) => Math.floor((view.from_s + x / per_s) / run.step_s);
    for (let x = 0; x < width && index(x) < run.peaks[who].length; x++) {
      const peak = Math.max(
        ...run.peaks[who].slice(index(x), Math.max(index(x + 1), index(x) + 1)),
      );
      const size = Math.max(1, (peak / 99) * (track - 2));
      pen.fillRect(x, top + (row + 0.5) * track - size / 2, 1, size);
    }
  }
  pen.fillStyle = getComputedStyle(lane).color;
  pen.font = "600 13px system-ui, sans-serif";
  pen.strokeStyle = getComputedStyle(document.body).backgroundColor;
  pen.lineWidth = 3;
  /** @type {Record<number, number>} For each height, where there is room for a mark again. */
  const free = {};
  for (const mark of run.marks) {
    const [x, length] = [(mark.t_s - view.from_s) * per_s, (mark.end_s - mark.t_s) * per_s];
    if (x + length < -20 || x > width) continue;
    /** Writes at the first height where it covers no other mark.
     * @param {string} text @param {number} left @param {number[]} heights */
    const write = (text, left, heights) => {
      const y = heights.find((y) => (free[y] ?? -Infinity) <= left);
      if (y === undefined) return false;
      free[y] = left + pen.measureText(text).width + 2;
      pen.strokeText(text, left, y);
      pen.fillText(text, left, y);
      return true;
    };
    const middle = top + track;
    if (mark.kind === "frame") pen.fillRect(x - 1, height - 6, 2, 6);
    else if (mark.kind === "response") pen.fillRect(x, middle - 1, length, 2);
    else if (mark.kind === "silence" || mark.kind === "hole") {
      hatch(pen, Math.max(x, -1), middle + 3, Math.min(x + length, width + 1), track - 6);
      const left = Math.max(x, 0) + 4;
      if (left + pen.measureText(mark.text).width < x + length)
        write(mark.text, left, [middle + track / 2 + 4]);
    } else if (mark.kind === "turn") {
      pen.fillRect(x, 2, 0.5, height - 8);
      write(mark.text, x + 4, [height - 9]);
    } else {
      const text = `${page.glyphs[mark.kind]} ${mark.text}`.trim();
      const heights = mark.kind === "tool call" ? [13, 27] : [5, -9, 19].map((y) => middle + y);
      pen.fillRect(x, 15, length, 3);
      // With no room for its symbol, a mark is a tick until the view is zoomed in.
      if (!write(text, x - 5, heights)) pen.fillRect(x, middle - 4, 1, 8);
    }
  }
}

function draw() {
  for (const lane of lanes) if (inView.has(lane)) drawLane(lane);
  const axis = element("axis");
  const least_s = (view.span_s / axis.clientWidth) * 70;
  const step_s = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].find((s) => s >= least_s) ?? 3600;
  axis.replaceChildren();
  const last_s = view.from_s + view.span_s - least_s / 2;
  for (let t_s = Math.ceil(view.from_s / step_s) * step_s; t_s < last_s; t_s += step_s) {
    const tick = axis.appendChild(document.createElement("span"));
    tick.textContent = `${t_s} s`;
    tick.style.left = `${((t_s - view.from_s) / view.span_s) * 100}%`;
  }
}

/** The index of a list's row for the present moment, or -1. @param {number} list */
function current(list) {
  const rows = lists[chosen][list];
  const index = picked && timeOf(picked) === now_s ? rows.indexOf(picked) : -1;
  return index >= 0 ? index : rows.findLastIndex((row) => timeOf(row) <= now_s);
}

/** Brings the playhead, the lists and the camera to the present moment. */
function show() {
  if (now_s < view.from_s || now_s > view.from_s + view.span_s) {
    view.from_s = clamp(now_s - view.span_s / 10, 0, page.duration_s - view.span_s);
    draw();
  }
  element("lanes").style.setProperty("--at", `${((now_s - view.from_s) / view.span_s) * 100}%`);
  element("clock").textContent = `${now_s.toFixed(1)} s`;
  slider.value = String(now_s);
  for (const [index, list] of all(".rows", panels[chosen]).entries()) {
    const row = lists[chosen][index][current(index)];
    const old = list.querySelector("[aria-current]");
    if (row === (old ?? undefined)) continue;
    old?.removeAttribute("aria-current");
    row?.setAttribute("aria-current", "true");
    // Not scrollIntoView, which would drag the notebook around the page too.
    const top = (row?.offsetTop ?? 0) - list.scrollTop;
    if (top < 0 || top + (row?.offsetHeight ?? 0) > list.clientHeight)
      list.scrollTop += top - list.clientHeight / 3;
    const detail = list.parentElement?.querySelector(":scope > pre");
    if (detail) detail.textContent = indented(row?.dataset.detail ?? "");
  }
  const camera = panels[chosen].querySelector("img");
  const frame = page.runs[chosen].frames.findLast(([t_s]) => t_s <= now_s);
  if (camera && camera.dataset.frame !== String(frame)) {
    camera.dataset.frame = String(frame);
    camera.hidden = !frame;
    if (frame) camera.src = `data:image/jpeg;base64,${page.images[frame[1]]}`;
  }
}

/** @param {number} at_ms */
function tick(at_ms) {
  // The audio is the clock while there is any, so that sound and picture cannot drift apart.
  now_s = audio.paused ? now_s + Math.max(0, at_ms - tickedAt_ms) / 1000 : audio.currentTime;
  tickedAt_ms = at_ms;
  if (now_s >= page.duration_s) return go(page.duration_s, false);
  show();
  nextFrame = requestAnimationFrame(tick);
}

/** Moves to a moment. @param {number} t_s @param {boolean} play */
function go(t_s, play = playing) {
  now_s = clamp(t_s, 0, page.duration_s);
  playing = play;
  element("play").textContent = play ? "Pause" : "Play";
  cancelAnimationFrame(nextFrame);
  audio.pause();
  if (play) {
    tickedAt_ms = performance.now();
    nextFrame = requestAnimationFrame(tick);
    if (now_s < Number(lanes[chosen].dataset.audioS)) {
      audio.currentTime = now_s;
      audio.play().catch((error) => {
        // A later move interrupts an earlier play(), which is no fault.
        if (error.name !== "AbortError")
          element("fault").textContent = `No sound: ${error.message}`;
      });
    }
  }
  show();
}

/** Switches to another run at the same moment. @param {number} index */
function choose(index) {
  const stops = () => [lanes[chosen], panels[chosen]].flatMap((e) => all("button, [tabindex]", e));
  const focused = stops().indexOf(/** @type {HTMLElement} */ (document.activeElement));
  chosen = clamp(index, 0, lanes.length - 1);
  if (!lists[chosen]) unpack(chosen);
  for (const [index, lane] of lanes.entries()) {
    lane.querySelector("button")?.setAttribute("aria-pressed", String(index === chosen));
    panels[index].hidden = index !== chosen;
  }
  // The focus moves to the same place in this run, since the last run's lists are now hidden.
  stops()[focused]?.focus({ preventScroll: true });
  const [box, lane] = [element("lanes"), lanes[chosen]];
  const lowest = lane.offsetTop + lane.offsetHeight - box.clientHeight;
  box.scrollTop = clamp(box.scrollTop, lowest, lane.offsetTop);
  const sound = sounds.get(chosen);
  if (sound && audio.src !== sound) audio.src = sound;
  go(now_s);
}

/** @param {number} factor */
function zoom(factor) {
  view.span_s = Math.min(Math.max(view.span_s / factor, 2), page.duration_s);
  view.from_s = clamp(now_s - view.span_s / 2, 0, page.duration_s - view.span_s);
  draw();
  show();
}

/** Goes to the next or the previous row of the transcript (0) or the events (1).
 * @param {number} list @param {boolean} forward */
function step(list, forward) {
  const [rows, index] = [lists[chosen][list], current(list)];
  const wellInside = index >= 0 && now_s > timeOf(rows[index]) + 0.5;
  picked = rows[index + (forward ? 1 : wellInside ? 0 : -1)];
  if (picked) go(timeOf(picked));
}

const toggle = () => go(now_s < page.duration_s ? now_s : 0, !playing);
/** @type {Record<string, () => void>} */
const keys = {
  " ": toggle,
  ArrowLeft: () => go(now_s - 2),
  ArrowRight: () => go(now_s + 2),
  ArrowUp: () => choose(chosen - 1),
  ArrowDown: () => choose(chosen + 1),
  Home: () => go(0),
  End: () => go(page.duration_s, false),
  n: () => step(0, true),
  p: () => step(0, false),
  ".": () => step(1, true),
  ",": () => step(1, false),
  "+": () => zoom(2),
  "=": () => zoom(2),
  "-": () => zoom(0.5),
};

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest(".tables")) return;
  // These scroll an event's JSON, and with one run there is nothing to switch to.
  if (/^Arrow(Up|Down)$/.test(event.key) && (target.matches("pre") || !lanes[1])) return;
  if (!keys[event.key] || (event.key === " " && target.matches("summary, button:focus-visible")))
    return;
  event.preventDefault();
  keys[event.key]();
});

document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  const [owner, row] = /** @type {(HTMLElement | null)[]} */ (
    ["[data-run]", "[data-t]"].map((selector) => target.closest(selector))
  );
  picked = row ?? undefined;
  if (owner && Number(owner.dataset.run) !== chosen) choose(Number(owner.dataset.run));
  if (target.matches("canvas"))
    go(view.from_s + (event.offsetX / target.clientWidth) * view.span_s);
  // An event is for reading, so it leaves the player as it was. The rest are for hearing.
  else if (row) go(timeOf(row), playing || row.dataset.detail === undefined);
  else if (target.dataset.key) keys[target.dataset.key]();
  // After a click with the mouse, Space means play or pause, not that button again.
  if (event.detail) target.closest("button")?.blur();
});

slider.addEventListener("input", () => go(Number(slider.value)));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
new ResizeObserver(draw).observe(element("lanes"));
const watcher = new IntersectionObserver((entries) => {
  for (const entry of entries) inView[entry.isIntersecting ? "add" : "delete"](entry.target);
  draw();
});
for (const lane of lanes) watcher.observe(lane);
choose(0);
