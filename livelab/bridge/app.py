"""The bridge as a FastAPI app."""

import contextlib
import re
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import Any

from fastapi import FastAPI, params
from google.adk.agents import RunConfig
from google.adk.sessions import BaseSessionService

from livelab.agents.loading import AgentSource
from livelab.arguments import Number, as_path, expect
from livelab.bridge.access import WS_PATH, Access, MountableApp, hide_tokens
from livelab.bridge.connection import Limits
from livelab.bridge.endpoints import Endpoints
from livelab.errors import InputError
from livelab.session import CallOptions, LabOptions, Runners
from livelab.variants import Variant, as_variant


def create_app(
    agent: AgentSource,
    config: RunConfig | Variant | None = None,
    *,
    runs_dir: str | Path | None = None,
    session_service: BaseSessionService | str | None = None,
    opening_prompt: str | None = None,
    keepalive: str | None = None,
    video_fps: float = 1.0,
    token: str | None = None,
    dependencies: Sequence[params.Depends] = (),
    allowed_origins: Collection[str] = (),
    allowed_hosts: Collection[str] = (),
    limits: Limits | None = None,
    log_transcripts: bool = False,
    bidi_demo: bool = False,
    **lab_options: Any,
) -> FastAPI:
    """Make a FastAPI app that serves an agent at `/ws/{user_id}/{session_id}` and `/run_live`.

    Run it with any ASGI server, or add it to your own app with `app.mount("/live", bridge)` or
    `app.include_router(bridge.router)`. Either way your app's dependencies run before each call.

    Args:
        agent: An Agent, a Workflow, an App or an agent folder.
        config: A RunConfig or a variant from `vary`. By default, `default_config()`.
        runs_dir: Where to keep a recording of every call. By default nothing is recorded.
        session_service: An ADK session service, or its URI as for `adk web`.
        opening_prompt: Text sent as each call opens, so that the agent speaks first.
        keepalive: Text sent after 10 s without a turn.
        video_fps: The frame rate that clients are told to follow, at most 1.
        token: A secret that clients must present.
        dependencies: FastAPI dependencies to run before each call, beside those of your app.
        allowed_origins: Other sites whose pages may connect, such as `http://localhost:5173`.
        allowed_hosts: Names that a proxy forwards to the bridge, without a port.
        limits: Bounds on connections, time, rate and memory.
        log_transcripts: Whether to log what is said.
        bidi_demo: Whether `/ws` serves the client of ADK's bidi-demo, which sends bare PCM.
        **lab_options: `backend`, `model`, `tools`, `state` and ADK's other services, as for `Lab`.

    Raises:
        LabError: An argument is wrong, the agent does not load, or no backend is configured.

    Example:
        >>> bridge = ll.create_app(ll.samples.guide, backend=ll.Simulator(speech=False))
    """
    if not (isinstance(video_fps, Number) and 0 < float(video_fps) <= 1):
        raise InputError(f"video_fps is {video_fps!r}. Give a rate above 0 and at most 1.")
    expect("token", token, str | None, "a string")
    expect("limits", limits, Limits | None, "a livelab.bridge.Limits")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InputError("The token is empty, or has a space or a character outside ASCII.")
    for names in (allowed_origins, allowed_hosts):
        if isinstance(names, str) or not isinstance(names, Collection):
            raise InputError("allowed_origins and allowed_hosts are lists. Put the name in [ ].")
    if "max_seconds" in lab_options:
        raise InputError("A bridge takes no max_seconds. Give limits=Limits(call_s=...).")
    call_options = CallOptions(
        source="bridge",
        opening_prompt=opening_prompt,
        keepalive=keepalive,
        max_seconds=(limits or Limits()).call_s,
    )
    lab_options |= {"runs_dir": runs_dir, "session_service": session_service}
    runners = Runners(agent, LabOptions.given_to("create_app", lab_options))
    variant = as_variant(config, runners.backend.variant)
    runners.prepare()  # here, since a mounted app is never told of start-up
    if runs_dir:
        try:
            as_path(runs_dir).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot record in {runs_dir}: {error.strerror}.") from None

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await runners.close()

    app = MountableApp(lifespan=lifespan, dependencies=dependencies, openapi_url=None)
    app.state.label = runners.tapped(variant).label
    if token:
        hide_tokens()
    endpoints = Endpoints(
        runners=runners,
        variant=variant,
        access=Access(
            router=app.router,
            token=token,
            origins=[origin.lower().rstrip("/") for origin in allowed_origins],
            hosts=[name.lower() for name in allowed_hosts],
        ),
        limits=limits or Limits(),
        options=call_options,
        video_fps=video_fps,
        log_transcripts=log_transcripts,
        bidi_demo=bidi_demo,
    )
    app.add_api_websocket_route(WS_PATH, endpoints.ws)
    app.add_api_websocket_route("/run_live", endpoints.run_live)
    return app
