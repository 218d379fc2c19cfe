"""The two protocols, over one Runner."""

import dataclasses
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

from fastapi import WebSocket, status
from google.adk.events import Event
from google.genai import types
from pydantic import BaseModel, ValidationError

from livelab.bridge import frames
from livelab.bridge.access import Access
from livelab.bridge.connection import Client, Limits, log
from livelab.errors import InputError, LabError
from livelab.media import MIC_RATE, SPEAKER_RATE
from livelab.session import Call, CallOptions, Runners
from livelab.variants import Variant


class RunLiveQuery(BaseModel):
    """The query parameters of `adk api_server` that change the RunConfig."""

    modalities: list[Literal["TEXT", "AUDIO", "VIDEO"]] = []
    proactive_audio: bool | None = None
    enable_affective_dialog: bool | None = None
    enable_session_resumption: bool | None = None
    save_live_blob: bool | None = None
    explicit_vad_signal: bool | None = None

    def over(self, variant: Variant) -> Variant:
        """The variant, with each parameter that was given in place of its field."""
        changes: dict[str, Any] = self.model_dump(exclude_defaults=True)
        config = variant.config
        if changes.pop("modalities", None):
            changes["response_modalities"] = [types.Modality(name) for name in self.modalities]
            if "VIDEO" in self.modalities and not config.avatar_config:
                changes["avatar_config"] = types.AvatarConfig(avatar_name="Kai")  # ADK's default
        if "proactive_audio" in changes:
            proactivity = config.proactivity or types.ProactivityConfig()
            update = {"proactive_audio": changes.pop("proactive_audio")}
            changes["proactivity"] = proactivity.model_copy(update=update)
        # api_server sets `transparent` from this, which genai refuses on the Gemini API. And its
        # clients get resumption's Events only if they ask, so the lab does not add it here.
        resume = changes.pop("enable_session_resumption", None)
        if resume:
            changes["session_resumption"] = (
                config.session_resumption or types.SessionResumptionConfig()
            )
        elif resume is False or "session_resumption" in variant.added:
            changes["session_resumption"] = None
        added = tuple(field for field in variant.added if field not in changes)
        return dataclasses.replace(variant, config=config.model_copy(update=changes), added=added)


class DemoQuery(BaseModel):
    """The query parameters of ADK's bidi-demo, each of which turns a setting on."""

    proactivity: bool = False
    affective_dialog: bool = False

    def over(self, variant: Variant) -> Variant:
        """The variant, with these settings on. `/run_live` has other names for them."""
        resume = True if variant.config.session_resumption else None
        return RunLiveQuery(
            proactive_audio=self.proactivity or None,
            enable_affective_dialog=self.affective_dialog or None,
            enable_session_resumption=resume,
        ).over(variant)


def _read_query[Q: BaseModel](kind: type[Q], websocket: WebSocket) -> Q:
    query = websocket.query_params
    try:
        return kind.model_validate({**query, "modalities": query.getlist("modalities")})
    except ValidationError as error:
        raise InputError(f"Mend the query parameter {frames.first_fault(error)}.") from None


@dataclasses.dataclass
class Endpoints:
    """What all of a bridge's connections share."""

    runners: Runners
    variant: Variant
    access: Access
    limits: Limits
    options: CallOptions
    video_fps: float
    log_transcripts: bool
    bidi_demo: bool
    _clients: dict[tuple[str, str], Client] = dataclasses.field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        """Whether clients must be told that the answers are not a real model's."""
        return bool(self.runners.backend.tag)

    async def ws(
        self, websocket: WebSocket, user_id: str, session_id: str, audio: str = "json"
    ) -> None:
        """Plain text, binary media and control frames in; Events out."""

        async def converse(client: Client) -> None:
            if audio not in ("json", "binary"):
                raise InputError(f"audio is {audio!r:.50}. Give audio=binary, or leave it out.")
            variant = self.variant
            if self.bidi_demo:
                variant = _read_query(DemoQuery, websocket).over(variant)
            client.send_json(
                type="config",
                video_fps=float(self.video_fps),
                frame_interval_ms=round(1000 / self.video_fps),
                input_sample_rate=MIC_RATE,
                output_sample_rate=SPEAKER_RATE,
                audio=audio,
                manual_vad=self.variant.manual_vad,
                max_frame_bytes=frames.MAX_FRAME_BYTES,
                simulated=self.simulated,
            )
            call = self._start(client, variant, "ws", binary=audio == "binary")
            parse = partial(frames.parse_frame, bare_pcm=self.bidi_demo)
            await client.carry(call, lambda data: frames.apply_frame(call, parse(data)))

        await self._serve(websocket, user_id, session_id, converse)

    async def run_live(
        self, websocket: WebSocket, user_id: str = "", session_id: str = "", app_name: str = ""
    ) -> None:
        """LiveRequests in and Events out, as with `adk api_server`."""

        async def converse(client: Client) -> None:
            if app_name not in ("", self.runners.app.name):
                raise InputError(
                    f"app_name is {app_name!r:.100}. This bridge serves {self.runners.app.name!r}: "
                    "give that, or leave it out."
                )
            asked = _read_query(RunLiveQuery, websocket)
            call = self._start(client, asked.over(self.variant), "run_live", binary=False)
            await client.carry(call, lambda data: call.uplink.send(frames.parse_request(data)))

        await self._serve(websocket, user_id, session_id, converse)

    async def _serve(
        self,
        websocket: WebSocket,
        user_id: str,
        session_id: str,
        converse: Callable[[Client], Awaitable[None]],
    ) -> None:
        if refusal := self.access.refusal(websocket):
            log("refused", logging.WARNING, message=refusal)
            return await websocket.close(status.WS_1008_POLICY_VIOLATION)
        # Other faults are told after the handshake, since a browser cannot see why one failed.
        await websocket.accept()
        ids = {"user_id": user_id[:129], "session_id": session_id[:129]}
        client = Client(websocket, self.limits, ids)
        key = (user_id, session_id.strip())  # as ADK's services do
        try:
            _check_ids(ids)
            earlier = self._clients.get(key)
            if not earlier and len(self._clients) >= self.limits.calls:
                message = f"The bridge is at its limit of {self.limits.calls} calls. Try later."
                return client.hang_up(status.WS_1013_TRY_AGAIN_LATER, "busy", message)
            self._clients[key] = client
            if earlier:
                # A phone that changes networks is back before its old socket is known to be dead.
                message = "A newer connection took this session. Give each call its own session_id."
                earlier.hang_up(status.WS_1008_POLICY_VIOLATION, "replaced", message)
                await earlier.over.wait()
            await converse(client)
        except InputError as error:
            client.hang_up(status.WS_1008_POLICY_VIOLATION, "bad-request", str(error))
        except LabError as error:
            client.hang_up(status.WS_1011_INTERNAL_ERROR, "error", str(error))
        finally:
            if self._clients.get(key) is client:
                del self._clients[key]
            await client.close()

    def _start(self, client: Client, variant: Variant, path: str, *, binary: bool) -> Call:
        ids = client.ids
        options = dataclasses.replace(
            self.options,
            user_id=ids["user_id"],
            session_id=ids["session_id"],
            speaker="reported" if path == "ws" else None,
        )
        call = Call(self.runners, variant, options)
        call.journal.secrets.add(self.access.token)
        recording = str(call.journal.folder) if call.journal.kept else None
        log("open", **ids, endpoint=path, simulated=self.simulated, recording=recording)

        def forward(event: Event) -> None:
            client.send_event(event, binary=binary)
            if event.error_code or event.error_message:
                said = ": ".join(filter(None, (event.error_code, event.error_message)))
                client.report(call.journal.scrub(f"The model reported {said}"))
            if self.log_transcripts:
                heard = {"user": event.input_transcription, "agent": event.output_transcription}
                for speaker, words in heard.items():
                    if words and words.finished and words.text:
                        text = call.journal.scrub(words.text)
                        log("transcript", **ids, speaker=speaker, text=text)

        call.listeners.append(forward)
        return call


def _check_ids(ids: dict[str, str]) -> None:
    # The bridge makes no path from an id, but an artifact service or a tool might.
    for name, value in ids.items():
        if not (re.fullmatch(r"(?!\.+$)[^/\\]{1,128}", value) and value.isprintable()):
            raise InputError(
                f"{name} is {value!r}. Give 1-128 printable characters, not all dots, and no slash."
            )
