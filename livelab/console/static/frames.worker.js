// Times and encodes camera frames. A hidden tab throttles both on the page's own thread.

const JPEG = 2;
const INTERVAL_MS = 1000;
const LONGEST_SIDE_PX = 1024;

self.onmessage = async (/** @type {MessageEvent<ImageBitmap>} */ { data: picture }) => {
  const scale = Math.min(1, LONGEST_SIDE_PX / Math.max(picture.width, picture.height));
  const canvas = new OffscreenCanvas(picture.width * scale, picture.height * scale);
  canvas.getContext("2d")?.drawImage(picture, 0, 0, canvas.width, canvas.height);
  picture.close();
  const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.75 });
  postMessage(await new Blob([Uint8Array.of(JPEG), jpeg]).arrayBuffer());
};

const askForPicture = () => postMessage(null);
askForPicture();
setInterval(askForPicture, INTERVAL_MS);
