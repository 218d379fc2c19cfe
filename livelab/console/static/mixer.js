// Plays every lane's audio at its true pace and lets one be heard, so all are timed alike.

export const SPEAKER_RATE = 24_000;
const samplesIn = (/** @type {number} */ ms) => (ms * SPEAKER_RATE) / 1000;
const PREBUFFER = samplesIn(120);
const REPORT_EVERY = samplesIn(100);
const LEVELS_EVERY = samplesIn(80);

class Track {
  /** @type {Int16Array[]} */
  chunks = [];
  position = 0;
  queued = 0;
  waited = 0;
  unreported = 0;
  peak = 0;

  /**
   * Play the next block, into `out` if the track is audible.
   * @param {Float32Array} out
   * @param {boolean} audible
   */
  render(out, audible) {
    if (!this.queued) return;
    // Start as soon as enough is queued, or once a short reply has waited that long.
    this.waited = this.queued >= PREBUFFER ? PREBUFFER : this.waited + out.length;
    if (this.waited < PREBUFFER) return;
    const count = Math.min(out.length, this.queued);
    for (let i = 0; i < count; i++) {
      const sample = this.chunks[0][this.position++] / 32768;
      if (audible) out[i] += sample;
      this.peak = Math.max(this.peak, Math.abs(sample));
      if (this.position === this.chunks[0].length) {
        this.chunks.shift();
        this.position = 0;
      }
    }
    this.queued -= count;
    this.unreported += count;
    if (!this.queued) this.waited = 0;
  }
}

export class Mixer {
  #audible = 0;
  #sinceLevels = 0;
  #port;
  #tracks;

  /**
   * @param {MessagePort} port
   * @param {number} lanes one more track follows theirs, for the clips that the user sends
   */
  constructor(port, lanes) {
    this.#port = port;
    this.#tracks = Array.from({ length: lanes + 1 }, () => new Track());
    port.onmessage = ({ data }) => {
      const track = this.#tracks[data.track];
      if (data.pcm) {
        track.chunks.push(data.pcm);
        track.queued += data.pcm.length;
      } else if (data.type === "flush") {
        this.#report(data.track);
        const bytes = 2 * track.queued + data.unsent;
        if (bytes) port.postMessage({ type: "discarded", track: data.track, bytes });
        this.#tracks[data.track] = new Track();
      } else this.#audible = data.listen;
    };
  }

  /** @param {Float32Array} out */
  render(out) {
    out.fill(0);
    this.#tracks.forEach((track, index) => {
      track.render(out, index === this.#audible || index === this.#tracks.length - 1);
      if (track.unreported >= REPORT_EVERY || !track.queued) this.#report(index);
    });
    this.#sinceLevels += out.length;
    if (this.#sinceLevels < LEVELS_EVERY) return;
    this.#sinceLevels -= LEVELS_EVERY;
    this.#port.postMessage({ type: "levels", tracks: this.#tracks.map((track) => track.peak) });
    for (const track of this.#tracks) track.peak = 0;
  }

  /** @param {number} index */
  #report(index) {
    const track = this.#tracks[index];
    if (!track.unreported) return;
    this.#port.postMessage({ type: "played", track: index, bytes: 2 * track.unreported });
    track.unreported = 0;
  }
}
