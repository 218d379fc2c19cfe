// Joins the microphone, the speaker and the kernel, away from the page's busy thread.

const PCM = 1;
const PROXY_PATIENCE_MS = 10_000;
const HEARTBEAT_MS = 1000;

/** @type {WebSocket | undefined} */
let socket;
/** @type {MessagePort | undefined} */
let speaker;
let answered = false;
let microphonePeak = 0;

/** @param {Message | ArrayBuffer} message */
function up(message) {
  const frame = message instanceof ArrayBuffer ? message : JSON.stringify(message);
  if (!socket) postMessage({ comm: frame });
  else if (socket.readyState === WebSocket.OPEN) socket.send(frame);
}

/** @param {string | ArrayBuffer} frame */
function down(frame) {
  answered = true;
  if (typeof frame !== "string") {
    const track = new Uint8Array(frame)[1];
    speaker?.postMessage({ track, pcm: new Int16Array(frame, 2) }, [frame]);
    return;
  }
  const message = JSON.parse(frame);
  if (message.type === "flush") speaker?.postMessage(message);
  postMessage(message);
}

function useComm() {
  socket = undefined;
  // A comm does not tell the kernel that its page is gone; silence does.
  const beat = () => postMessage({ comm: "{}" });
  beat();
  setInterval(beat, HEARTBEAT_MS);
}

/** @param {string} url @param {string} secret */
function useSocket(url, secret) {
  // As a subprotocol the secret stays out of URLs, which servers log.
  socket = new WebSocket(url, ["livelab", secret]);
  socket.binaryType = "arraybuffer";
  socket.onmessage = ({ data }) => down(data);
  socket.onclose = () => (answered ? postMessage({ type: "closed" }) : useComm());
  setTimeout(() => answered || socket?.close(), PROXY_PATIENCE_MS);
}

/** @param {MessageEvent<Int16Array>} event */
function fromMicrophone({ data: pcm }) {
  const frame = new Uint8Array(1 + pcm.byteLength);
  frame[0] = PCM;
  frame.set(new Uint8Array(pcm.buffer), 1);
  up(frame.buffer);
  for (const sample of pcm) microphonePeak = Math.max(microphonePeak, Math.abs(sample) / 32768);
}

/** @param {MessageEvent<Message>} event */
function fromSpeaker({ data }) {
  if (data.type !== "levels") return up(data);
  postMessage({ ...data, microphone: microphonePeak });
  microphonePeak = 0;
}

self.onmessage = ({ data }) => {
  if (data.up) up(data.up);
  else if (data.down) down(data.down);
  else if (data.mixer) speaker?.postMessage(data.mixer);
  else if (data.microphone) data.microphone.onmessage = fromMicrophone;
  else if (data.speaker) {
    speaker = data.speaker;
    data.speaker.onmessage = fromSpeaker;
  } else if (data.closed) postMessage({ type: "closed" });
  else if (data.url) useSocket(data.url, data.secret);
  else useComm();
};
