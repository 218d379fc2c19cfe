import { Mixer } from "./mixer.js";

/** Cuts the microphone into packets of 16-bit samples. */
class Microphone extends AudioWorkletProcessor {
  filled = 0;

  /** @param {{processorOptions: {packetMs: number}}} options */
  constructor({ processorOptions }) {
    super();
    this.packet = new Int16Array((sampleRate * processorOptions.packetMs) / 1000);
  }

  /** @param {Float32Array[][]} inputs */
  process([[samples]]) {
    for (const sample of samples ?? []) {
      this.packet[this.filled++] = Math.round(32767 * Math.max(-1, Math.min(1, sample)));
      if (this.filled < this.packet.length) continue;
      this.port.postMessage(this.packet);
      this.filled = 0;
    }
    return true;
  }
}

class Speaker extends AudioWorkletProcessor {
  /** @param {{processorOptions: {lanes: number}}} options */
  constructor({ processorOptions }) {
    super();
    this.mixer = new Mixer(this.port, processorOptions.lanes);
  }

  /** @param {unknown} _inputs @param {Float32Array[][]} outputs */
  process(_inputs, [[out]]) {
    this.mixer.render(out);
    return true;
  }
}

registerProcessor("microphone", Microphone);
registerProcessor("speaker", Speaker);
