"""What the console's tests watch in the page and in the kernel."""

from contextlib import contextmanager

from playwright.sync_api import expect

from ui.jupyter import until

# Keeps every track that the page opens, and listens to whatever it sends to the speaker.
SPY = """
window.tracks = [];
for (const name of navigator.mediaDevices ? ["getUserMedia", "getDisplayMedia"] : []) {
  const open = navigator.mediaDevices[name].bind(navigator.mediaDevices);
  navigator.mediaDevices[name] = async (constraints) => {
    const stream = await open(constraints);
    tracks.push(...stream.getTracks());
    return stream;
  };
}
window.soundsHeard = 0;
const {connect} = AudioNode.prototype;
AudioNode.prototype.connect = function (target, ...rest) {
  if (target instanceof AudioDestinationNode) {
    const ear = connect.call(this, new AnalyserNode(this.context, {fftSize: 8192}));
    const samples = new Float32Array(ear.fftSize);
    const timer = setInterval(() => {
      if (this.context.state === "closed") return clearInterval(timer);
      ear.getFloatTimeDomainData(samples);
      window.sounding = samples.some((sample) => Math.abs(sample) > 0.01);
      soundsHeard += sounding;
    }, 100);
  }
  return connect.call(this, target, ...rest);
};
"""

# A 44.1 kHz microphone that hears a clip and the page's speaker, with nothing to cancel either.
ROOM = """([samples, echo]) => {
  const context = new AudioContext({sampleRate: 44100});
  const microphone = new MediaStreamAudioDestinationNode(context, {channelCount: 1});
  const air = new DelayNode(context, {delayTime: 0.1});
  air.connect(new GainNode(context, {gain: echo})).connect(microphone);
  window.startTalking = () => {
    const buffer = new AudioBuffer({length: samples.length, sampleRate: 44100});
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const voice = new AudioBufferSourceNode(context, {buffer});
    voice.connect(microphone);
    voice.start();
  };
  const {getUserMedia} = navigator.mediaDevices, {connect} = AudioNode.prototype;
  navigator.mediaDevices.getUserMedia = async () => microphone.stream.clone();
  AudioNode.prototype.connect = function (target, ...rest) {
    if (target instanceof AudioDestinationNode) {
      const speaker = connect.call(this, new MediaStreamAudioDestinationNode(this.context));
      context.createMediaStreamSource(speaker.stream).connect(air);
    }
    return connect.call(this, target, ...rest);
  };
  window.leaveRoom = () => {
    navigator.mediaDevices.getUserMedia = getUserMedia;
    AudioNode.prototype.connect = connect;
    return context.close();
  };
}"""

SETUP = '''
import asyncio, gc, threading, time
import psutil
import livelab as ll
from google.adk.agents import Agent
from livelab import clock

agent = Agent(name="guide", model="gemini-3.8-live")
lab = ll.Lab(agent, backend=ll.Simulator(speech=False))

def hops(recording, stream, column="bytes"):
    rows = recording.counters.query("stream == @stream")
    return dict(zip(rows["hop"], rows[column].fillna(0).astype(int).tolist()))

def leftovers():
    """The kernel's console threads, the lab's tasks, sockets, and uncollectable objects."""
    return [
        sum(thread.name.startswith("livelab-console") for thread in threading.enumerate()),
        len(asyncio.all_tasks(clock.lab_loop())),
        len(psutil.Process().net_connections()),
        gc.get_freeze_count(),
    ]
'''


class Panel:
    """A displayed console."""

    def __init__(self, output):
        self.output, self.page = output, output.page
        self.lanes = output.locator(".ll-lane")
        self.status = output.locator(".ll-status")
        self.notices = output.locator(".ll-notices")

    def button(self, name):
        return self.output.get_by_role("button", name=name, exact=True)

    def start(self, *, muted=False):
        if muted:
            self.button("Mute").click()
        self.button("Start").click()
        expect(self.status.first).to_have_text("live")
        return self

    def stop(self):
        self.button("Stop").click()
        expect(self.status.first).to_have_text("ended")

    def type(self, text):
        self.output.get_by_label("Message").fill(text)
        self.page.keyboard.press("Enter")

    def said(self, speaker, lane=0):
        return self.lanes.nth(lane).locator(f".ll-transcript .ll-{speaker} span")

    def rows(self, kind, lane=0):
        return self.lanes.nth(lane).locator(f".ll-events [data-kind={kind}]")

    def counter(self, stream, column, lane=0):
        """A number in a lane's counters; `column` counts hops from 0."""
        cells = self.lanes.nth(lane).locator(f"tr:has(th:text-is('{stream}')) td")
        text = cells.nth(column).text_content()
        return 0 if text == "NA" else float(text.removesuffix(" s").replace(",", ""))

    def wait_for_more(self, stream, column, amount, lane=0):
        goal = self.counter(stream, column, lane) + amount
        until(lambda: self.counter(stream, column, lane) >= goal, f"{amount} more of {stream}")


@contextmanager
def room(page, pcm=None, echo=0):
    """Puts the page in a `ROOM`. `startTalking()` plays `pcm`, and `echo` is the speaker's gain."""
    page.evaluate(ROOM, [[] if pcm is None else pcm.tolist(), echo])
    try:
        yield
    finally:
        page.evaluate("leaveRoom()")


def wait_for_devices(page, *kinds):
    """Wait until exactly these kinds of track are open."""
    page.wait_for_function(
        """kinds => tracks.filter(t => t.readyState === "live").map(t => t.kind).sort().join()
            === kinds.join()""",
        arg=sorted(kinds),
        polling=100,
    )
