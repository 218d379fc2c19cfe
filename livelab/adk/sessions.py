"""The session service that a lab uses unless it is given one."""

from google.adk.events import Event
from google.adk.sessions import BaseSessionService, InMemorySessionService, Session


class Sessions(InMemorySessionService):
    """ADK's service in memory, at a cost for each event that does not grow with the call.

    ADK's own compares each event with all before it and keeps a deep copy, to guard against a
    caller who delivers one twice or changes it afterwards. Its Runner does neither.
    """

    async def append_event(self, session: Session, event: Event) -> Event:
        stored = self.sessions.get(session.app_name, {}).get(session.user_id, {}).get(session.id)
        if event.partial or event.actions.state_delta or stored is None or stored is session:
            return await super().append_event(session, event)
        event = await BaseSessionService.append_event(self, session, event)
        stored.events.append(event)
        stored.last_update_time = session.last_update_time = event.timestamp
        return event
