// Times and encodes camera frames. A hidden tab throttles both on the page's own thread.

const JPEG = 2;
const INTERVAL_MS = 1000;
const LONGEST_SIDE_PX = 1024;
const RGBA = /** @type {const} */ ({ format: "RGBA" });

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
  // A copy is never rotated, and a browser that cannot convert one ignores the format.
  if (frame.rotation || frame.allocationSize(RGBA) !== 4 * width * height) return frame;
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
