"""A city guide with one harmless tool and one sub-agent."""

from google.adk.agents import Agent

MODEL = "gemini-3.8-live"


def get_weather(city: str) -> dict[str, str | int]:
    """Gets made-up weather for a city.

    Args:
        city: The name of the city.
    """
    return {"city": city, "sky": "sunny", "celsius": 21, "source": "made up for this sample"}


historian = Agent(
    name="historian",
    model=MODEL,
    description="Answers questions about the history of a place.",
    instruction="You are a historian. Answer in two sentences at most.",
)

root_agent = Agent(
    name="guide",
    model=MODEL,
    description="A city guide.",
    instruction=(
        "You are a friendly city guide. Answer in one or two sentences. Use get_weather for the "
        "weather, and say that its data is made up. Hand questions about history to the historian."
    ),
    tools=[get_weather],
    sub_agents=[historian],
)
