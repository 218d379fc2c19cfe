// Times and encodes camera frames. A hidden tab throttles both on the page's own thread.

const JPEG = 2;
const INTERVAL_MS = 1000;
const LONGEST_SIDE_PX = 1024;
const RGBA = /** @type {const} */ ({ format: "RGBA" });

// A browser that cannot convert a frame, such as Safari, ignores the format that is asked for and
// copies the frame's own. Four pixels of I420 take 6 bytes, and 16 if they are converted.
const trial = new VideoFrame(new Uint8Array(6), {
  format: "I420",
  codedWidth: 2,
  codedHeight: 2,
  timestamp: 0,
});
const CONVERTS = trial.allocationSize(RGBA) === 16;
trial.close();

const [whole, scaled] = [new OffscreenCanvas(1, 1), new OffscreenCanvas(1, 1)];
let pixels = new ImageData(1, 1);

/** @param {OffscreenCanvas} canvas @param {number} width @param {number} height */
function penFor(canvas, width, height) {
  if (canvas.width !== width) canvas.width = width;
  if (canvas.height !== height) canvas.height = height;
  return /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/**
 * Chromium caches each video frame that is drawn, up to some 500 MB, but not a copy of its pixels.
 * @param {VideoFrame & {rotation?: number}} frame
 */
async function drawable(frame) {
  const { width, height } = /** @type {DOMRectReadOnly} */ (frame.visibleRect);
  if (frame.rotation || !CONVERTS) return frame; // a copy is never rotated
  if (pixels.width !== width || pixels.height !== height) pixels = new ImageData(width, height);
  await frame.copyTo(pixels.data, RGBA);
  penFor(whole, width, height).putImageData(pixels, 0, 0);
  return whole;
}

self.onmessage = async (/** @type {MessageEvent<VideoFrame>} */ { data: frame }) => {
  const sides = [frame.displayWidth, frame.displayHeight];
  const scale = Math.min(1, LONGEST_SIDE_PX / Math.max(...sides));
  const [width, height] = sides.map((px) => Math.max(1, Math.round(px * scale)));
  try {
    const picture = await drawable(frame);
    penFor(scaled, width, height).drawImage(picture, 0, 0, width, height);
  } finally {
    frame.close();
  }
  const jpeg = await scaled.convertToBlob({ type: "image/jpeg", quality: 0.75 });
  const bytes = await new Blob([Uint8Array.of(JPEG), jpeg]).arrayBuffer();
  postMessage(bytes, { transfer: [bytes] });
};

const askForPicture = () => postMessage(null);
askForPicture();
setInterval(askForPicture, INTERVAL_MS);
