// One call, from Start to Stop: the line and the devices, with no user interface.

import { connectSpeaker, Device, speakerContext, tapMicrophone, tapVideo } from "./devices.js";
import { Line } from "./line.js";

export class Call {
  /** Whether the devices are released for good. The line stays open for the last figures. */
  released = false;
  #speaker = speakerContext();
  /** @type {AudioContext | undefined} */
  #microphoneTap;
  /** @type {Worker | undefined} */
  #videoTap;
  #microphone;
  #camera;
  #video;
  #lanes;

  /**
   * @param {Model} model
   * @param {HTMLVideoElement} video shows the camera or the screen
   * @param {(message: Message) => void} receive also gets `unplugged`, with the device's `kind`
   */
  constructor(model, video, receive) {
    this.receive = receive;
    this.line = new Line(model, receive);
    this.#microphone = new Device(model, this.line);
    this.#camera = new Device(model, this.line);
    this.#video = video;
    this.#lanes = 0;
  }

  /** @param {number} lanes */
  async openSpeaker(lanes) {
    this.#lanes = lanes;
    if (!this.released) await connectSpeaker(this.#speaker, this.line, lanes);
  }

  /** Open the microphone, or with `false` release it. @param {boolean} on */
  async setMicrophone(on) {
    this.#microphone.close();
    const tap = this.#microphoneTap;
    this.#microphoneTap = undefined;
    // Once the context has closed, no packet can follow the end of the stream.
    tap?.close().then(() => this.#microphoneTap || this.line.send({ type: "audio_stream_end" }));
    const stream = on && (await this.#open(this.#microphone, "microphone"));
    // Cost is per packet and per lane, and longer packets add delay. A packet on the comm costs so
    // much that a slow machine falls ever further behind at 25 a second. Each length is a whole
    // number of the 8 ms blocks that a worklet gets, so no packet waits for the rest of a block.
    const packetMs = this.line.overComm ? 96 : this.#lanes === 1 ? 16 : 40;
    if (stream) this.#microphoneTap = tapMicrophone(stream, this.line, packetMs);
  }

  /** Send the camera, the screen, or neither. @param {"camera" | "screen" | null} kind */
  async setVideo(kind) {
    this.#camera.close();
    if (this.#videoTap) this.line.send({ type: "camera_off" });
    this.#videoTap?.terminate();
    this.#videoTap = undefined;
    this.#video.srcObject = null;
    const stream = kind && (await this.#open(this.#camera, kind));
    if (!stream) return;
    this.#video.srcObject = stream;
    this.#videoTap = tapVideo(this.#video, this.line);
    this.#video.play().catch(() => {}); // rejects only when the stream is replaced
  }

  release() {
    if (this.released) return;
    this.released = true;
    this.setMicrophone(false);
    this.setVideo(null);
    this.#speaker.close();
  }

  /** @param {Device} device @param {import("./devices.js").Kind} kind */
  async #open(device, kind) {
    const stream = this.released ? undefined : await device.open(kind);
    stream
      ?.getTracks()[0]
      .addEventListener("ended", () => this.receive({ type: "unplugged", kind }));
    return stream;
  }
}
