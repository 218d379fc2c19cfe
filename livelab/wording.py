"""Values as the short text that summaries and views show."""


def clip(value: object, limit: int) -> str:
    """The value as text of at most this length."""
    text = str(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    """Such as `1 turn` or `1,200 turns`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
