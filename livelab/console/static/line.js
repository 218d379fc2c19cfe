// The page's end of `link.py`: a WebSocket through Jupyter's proxy or, failing that, the comm.

import { startWorker } from "./page.js";

export const WAITING = "Waiting for the kernel, which answers once no cell is running.";
const NO_KERNEL = "The kernel has restarted or stopped. Run the cells again, down to this one.";
export const NO_PROXY =
  "jupyter-server-proxy did not answer, so audio goes over the widget channel, which adds delay and " +
  "stalls while a cell runs; install it where the Jupyter server runs and restart the server.";

export class Line {
  /** Whether frames go over the comm. */
  overComm = false;
  /** The ids of this line's CameraStream widgets. @type {Record<string, string>} */
  streams = {};
  #id = Math.random().toString(36).slice(2);
  #worker = startWorker("./line.worker.js", (reason) => this.close(`Audio failed: ${reason}`));
  #closed = new AbortController();
  #model;
  #receive;

  /**
   * Ask the kernel for a line.
   * @param {Model} model
   * @param {(message: Message) => void} receive gets `hello` first, and last `closed`, which has
   *   a `text` if the user must be told why
   */
  constructor(model, receive) {
    this.#model = model;
    this.#receive = receive;
    this.#worker.onmessage = ({ data }) => {
      if (data.comm) {
        this.overComm = true;
        if (typeof data.comm === "string") this.#post({ text: data.comm });
        else this.#post({}, [data.comm]);
      } else if (data.type === "closed") this.close();
      else receive(data);
    };
    model.on("msg:custom", this.#fromComm);
    model.on("comm_live_update", this.#onKernelLost);
    addEventListener("pagehide", () => this.close(), { signal: this.#closed.signal });
    this.#post({ dial: true });
  }

  /** @param {Message | ArrayBuffer} frame */
  send(frame) {
    this.#worker.postMessage({ up: frame }, frame instanceof ArrayBuffer ? [frame] : []);
  }

  /**
   * Give the worker an audio port, so that sound never waits for the page's own thread.
   * @param {"microphone" | "speaker"} name
   * @param {MessagePort} port
   */
  plug(name, port) {
    this.#worker.postMessage({ [name]: port }, [port]);
  }

  /** @param {number} track the lane to hear */
  listen(track) {
    this.#worker.postMessage({ mixer: { listen: track } });
  }

  /**
   * Tell the user that a part of the call has failed.
   * @param {string} part
   * @param {unknown} reason
   */
  report(part, reason) {
    this.#receive({ type: "notice", text: `${part} failed: ${reason}` });
  }

  /** @param {string} [text] why, if the user did not ask for it */
  close(text) {
    if (this.#closed.signal.aborted) return;
    this.#closed.abort();
    this.#worker.onmessage = null;
    this.#worker.terminate();
    this.#model.off("msg:custom", this.#fromComm);
    this.#model.off("comm_live_update", this.#onKernelLost);
    this.#receive({ type: "closed", text });
    this.#post({ closed: true });
  }

  /**
   * Send on the comm, which throws once its kernel is gone.
   * @param {object} content
   * @param {ArrayBuffer[]} [buffers]
   */
  #post(content, buffers) {
    try {
      this.#model.send({ id: this.#id, ...content }, undefined, buffers);
    } catch {
      queueMicrotask(() => this.close(NO_KERNEL)); // not at once, as this may be the constructor
    }
  }

  // A socket closes with its kernel, and rides out a blip in Jupyter's own connection.
  #onKernelLost = () => this.overComm && this.close();

  #fromComm = (/** @type {any} */ content, /** @type {DataView[]} */ [view] = []) => {
    if (content.id !== this.#id) return;
    if (content.port) {
      this.streams = content.streams;
      this.#worker.postMessage({ url: proxyUrl(content.port), secret: content.secret });
    } else if (content.closed) this.#worker.postMessage({ closed: true });
    else {
      const bytes = view?.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
      this.#worker.postMessage({ down: content.text ?? bytes });
    }
  };
}

/**
 * Where the Jupyter server relays to a port of the kernel's, if this page is Jupyter's.
 * @param {number} port
 */
function proxyUrl(port) {
  const config = document.getElementById("jupyter-config-data")?.textContent;
  if (!config) return null;
  return new URL(`${JSON.parse(config).baseUrl}proxy/${port}/`, location.href).href.replace(
    "http",
    "ws",
  );
}
