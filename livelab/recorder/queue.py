"""The queue that ADK reads a recorded call's requests from."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from google.adk.agents.live_request_queue import LiveRequest, LiveRequestQueue
from google.genai import types

from livelab.recorder.tools import ToolLog


class WatchedQueue(LiveRequestQueue):
    """ADK's queue, which also tells what the task that takes from it is doing.

    ADK starts that task, its sender, once the model has accepted a connection. If it dies, ADK
    says nothing, and nothing more is sent.

    Attributes:
        sender: That task, while there is one.
        busy: Whether it has taken a request and not come back for the next.
        on_sender: Told of each new sender.
        source: The user's own queue, if requests are moved here from one.
    """

    def __init__(self, tools: ToolLog) -> None:
        super().__init__()
        self.sender: asyncio.Task[Any] | None = None
        self.busy = False
        self.on_sender: list[Callable[[asyncio.Task[Any]], None]] = []
        self.source: LiveRequestQueue | None = None
        self._tools = tools

    @property
    def closed(self) -> bool:
        """ADK asks this before it reconnects, when the user's close may not have been moved yet."""
        return super().closed or (self.source is not None and self.source.closed)

    async def get(self) -> LiveRequest:
        if self.sender is None and (task := asyncio.current_task()):
            self.sender = task
            task.add_done_callback(self._sender_ended)
            for listener in self.on_sender:
                listener(task)
        self.busy = False
        request = await super().get()
        self.busy = True
        return request

    def _sender_ended(self, _: object) -> None:
        self.sender, self.busy = None, False

    def send_content(self, content: types.Content, partial: bool = False) -> None:
        # No plugin hears of a streaming tool's failure. ADK only tells the model, from its handler.
        if error := sys.exception():
            self._tools.raised(error)
        super().send_content(content, partial)
