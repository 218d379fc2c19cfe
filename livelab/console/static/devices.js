// Opens and releases the microphone, the camera, a shared screen and the speaker.

import { Mixer, SPEAKER_RATE } from "./mixer.js";
import { startWorker } from "./page.js";

/** @typedef {import("./line.js").Line} Line */
/** @typedef {"microphone" | "camera" | "screen"} Kind */

const WORKLETS = "./sound.worklet.js";

/** Whether the page's host forbids a device, as VS Code does. @param {Kind} kind */
function barred(kind) {
  const policy = /** @type {any} */ (document).featurePolicy;
  return policy?.allowsFeature(kind === "screen" ? "display-capture" : kind) === false;
}

/** What to show while the browser may be asking for permission. @param {Kind} kind */
export const asking = (kind) => `Waiting for the browser: allow the ${kind} if it asks.`;

/**
 * Why a device did not open, and the way forward, as one sentence without its full stop.
 * @param {Kind} kind
 * @param {any} error
 */
export function explain(kind, error) {
  if (!isSecureContext)
    return `Browsers give no ${kind} to a plain HTTP page, so open Jupyter on localhost or over HTTPS`;
  if (barred(kind))
    return `This host gives notebook outputs no ${kind}, so open the notebook in JupyterLab`;
  /** @type {Record<string, string>} */
  const reasons = {
    NotAllowedError: `Permission to use the ${kind} was denied, so allow it in the browser and try again`,
    NotFoundError: `No ${kind} was found, so plug one in and try again`,
    NotSupportedError: `This browser cannot use the ${kind}, so update it or use another`,
    NotReadableError: `The ${kind} is busy, so close other programs that use it and try again`,
  };
  return reasons[error.name] ?? `The ${kind} did not open (${error.message}), so try another`;
}

/** Holds at most one stream, however opening and closing interleave. */
export class Device {
  /** @type {MediaStream | undefined} */
  #stream;
  #turn = 0;

  /** @param {Model} model @param {Line} line */
  constructor(model, line) {
    this.model = model;
    this.line = line;
  }

  /**
   * Gives the stream, or nothing if the device was closed while the browser asked the user.
   * @param {Kind} kind
   */
  async open(kind) {
    this.close();
    if (barred(kind)) throw new Error("forbidden"); // such a host may not even load ipywebrtc
    const turn = this.#turn;
    const stream = await (kind === "screen"
      ? navigator.mediaDevices.getDisplayMedia({ video: { frameRate: 5 } })
      : this.#capture(kind));
    if (turn === this.#turn) this.#stream = stream;
    else stopTracks(stream);
    return turn === this.#turn ? stream : undefined;
  }

  close() {
    this.#turn++;
    stopTracks(this.#stream);
  }

  /** @param {Kind} kind @returns {Promise<MediaStream>} */
  async #capture(kind) {
    const widget = await this.model.widget_manager.get_model(this.line.streams[kind]);
    const stream = widget.captureStream();
    // A CameraStream would give this answer for ever, even a refusal or stopped tracks.
    widget.cameraStream = undefined;
    return stream;
  }
}

/** @param {MediaStream | undefined} stream */
function stopTracks(stream) {
  for (const track of stream?.getTracks() ?? []) track.stop();
}

/**
 * Send a microphone up the line until the returned context is closed.
 * @param {MediaStream} stream
 * @param {Line} line
 * @param {number} packetMs
 */
export function tapMicrophone(stream, line, packetMs) {
  const context = new AudioContext({ sampleRate: 16_000 }); // the browser resamples to this
  const source = context.createMediaStreamSource(stream);
  const fail = (/** @type {unknown} */ reason) =>
    context.state === "closed" || line.report("The microphone", reason);
  const join = () => {
    if (context.state === "closed") return;
    const node = new AudioWorkletNode(context, "microphone", {
      numberOfOutputs: 0,
      channelCount: 1,
      channelCountMode: "explicit",
      processorOptions: { packetMs },
    });
    line.plug("microphone", node.port);
    node.onprocessorerror = ({ message }) => fail(message);
    source.connect(node);
  };
  context.audioWorklet.addModule(WORKLETS).then(join).catch(fail);
  return context;
}

/**
 * Send a video's picture up the line once a second, until the returned worker is terminated.
 * @param {HTMLVideoElement} video
 * @param {Line} line
 */
export function tapVideo(video, line) {
  const fail = (/** @type {unknown} */ reason) => line.report("Sending the picture", reason);
  const worker = startWorker("./frames.worker.js", fail);
  worker.onmessage = ({ data: frame }) => {
    if (frame) return line.send(frame);
    if (video.readyState < video.HAVE_CURRENT_DATA) return;
    try {
      const picture = new VideoFrame(video);
      worker.postMessage(picture, [picture]);
    } catch (error) {
      fail(error);
    }
  };
  return worker;
}

/** Browsers let a context sound only if a click made it. */
export const speakerContext = () => new AudioContext({ sampleRate: SPEAKER_RATE });

/**
 * Play what comes down the line, until the context is closed.
 * @param {AudioContext} context
 * @param {Line} line
 * @param {number} lanes
 */
export async function connectSpeaker(context, line, lanes) {
  if (context.audioWorklet) {
    await context.audioWorklet.addModule(WORKLETS);
    if (context.state === "closed") return;
    const options = { numberOfInputs: 0, processorOptions: { lanes } };
    const node = new AudioWorkletNode(context, "speaker", options);
    node.onprocessorerror = ({ message }) => line.report("The speaker", message);
    node.connect(context.destination);
    line.plug("speaker", node.port);
  } else {
    // A plain HTTP page has no worklets, and its replies must still be heard.
    const { port1, port2 } = new MessageChannel();
    const mixer = new Mixer(port1, lanes);
    const node = context.createScriptProcessor(1024, 0, 1);
    node.onaudioprocess = (event) => mixer.render(event.outputBuffer.getChannelData(0));
    node.connect(context.destination);
    line.plug("speaker", port2);
  }
}
