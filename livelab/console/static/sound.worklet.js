import { Mixer } from "./mixer.js";

const MIC_RATE = 16_000;

/** Cuts the microphone into 16 kHz packets, averaging samples where the context runs faster. */
class Microphone extends AudioWorkletProcessor {
  filled = 0;
  phase = 0;
  sum = 0;
  count = 0;

  /** @param {{processorOptions: {packetMs: number}}} options */
  constructor({ processorOptions }) {
    super();
    this.packet = new Int16Array((MIC_RATE * processorOptions.packetMs) / 1000);
  }

  /** @param {Float32Array[][]} inputs */
  process([[samples]]) {
    for (const sample of samples ?? []) {
      this.sum += Math.max(-1, Math.min(1, sample));
      this.count++;
      this.phase += MIC_RATE;
      if (this.phase < sampleRate) continue;
      this.phase -= sampleRate;
      this.packet[this.filled++] = Math.round((32767 * this.sum) / this.count);
      this.sum = this.count = 0;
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
