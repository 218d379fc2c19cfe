"""Tokens and estimated cost, from the usage that the server reports."""

from livelab.service import Prices
from livelab.wire import Json, member

_COUNTS = (
    "prompt",
    "response",
    "total",
    "text_in",
    "audio_in",
    "image_in",
    "text_out",
    "audio_out",
)
TOKEN_COLUMNS = {f"{name}_tokens": "Int64" for name in (*_COUNTS, "thought")} | {
    "cost_usd": "float64"
}


def tokens(reports: list[Json], prices: Prices | None) -> dict[str, float]:
    """One turn's token columns, leaving out those that its usage reports do not tell.

    A turn with a tool call may have several reports, each of which bills the whole context again.
    `prompt_tokens` is the last one's, so that it reads as the context's size; the rest are sums.
    """
    # The Gemini API says "response" where Vertex AI and ADK's events say "candidates".
    reports = [
        {key.replace("response", "candidates"): value for key, value in report.items()}
        for report in reports
        if "promptTokenCount" in report
    ]
    if not reports:
        return {}
    prompt, response, thoughts = (
        sum(member(report, f"{name}TokenCount", int) for report in reports)
        for name in ("prompt", "candidates", "thoughts")
    )
    row: dict[str, float] = {
        "prompt_tokens": member(reports[-1], "promptTokenCount", int),
        "response_tokens": response,
        "thought_tokens": thoughts,
        "total_tokens": prompt + response + thoughts,  # the server's total may leave out thoughts
    }
    if not all(report.get("promptTokensDetails") for report in reports):
        return row

    def count(side: str, *modalities: str) -> int:
        details = [d for report in reports for d in member(report, f"{side}TokensDetails", list)]
        own = [detail for detail in details if member(detail, "modality", str) in modalities]
        return sum(member(detail, "tokenCount", int) for detail in own)

    split = {
        "audio_in": count("prompt", "AUDIO"),
        "image_in": count("prompt", "IMAGE", "VIDEO"),
        "audio_out": count("candidates", "AUDIO"),
    }
    # The details do not add up to the count on every model. What they leave out is taken as text.
    split["text_in"] = max(0, prompt - split["audio_in"] - split["image_in"])
    split["text_out"] = max(0, response - split["audio_out"])
    row.update({f"{name}_tokens": amount for name, amount in split.items()})
    if prices:
        dollars = sum(amount * getattr(prices, name) for name, amount in split.items())
        row["cost_usd"] = (dollars + thoughts * prices.text_out) / 1e6
    return row
