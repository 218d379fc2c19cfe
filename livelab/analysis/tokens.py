"""Tokens and estimated cost, from the usage that the server reports."""

from livelab.service import Prices
from livelab.wire import Json

TOKEN_COLUMNS = {
    "prompt_tokens": "Int64",
    "response_tokens": "Int64",
    "total_tokens": "Int64",
    "text_in_tokens": "Int64",
    "audio_in_tokens": "Int64",
    "image_in_tokens": "Int64",
    "text_out_tokens": "Int64",
    "audio_out_tokens": "Int64",
    "thought_tokens": "Int64",
    "cost_usd": "float64",
}


def tokens(reports: list[Json], prices: Prices | None) -> dict[str, float]:
    """One turn's token columns, leaving out those that its usage reports do not tell.

    A turn with a tool call may have several reports, each of which bills the whole context again.
    `prompt_tokens` is the last one's, so that it reads as the context's size; the rest are sums.
    """
    reports = [report for report in reports if "promptTokenCount" in report]
    if not reports:
        return {}
    prompt, response, thoughts = (
        sum(report.get(f"{name}TokenCount", 0) for report in reports)
        for name in ("prompt", "candidates", "thoughts")
    )
    row: dict[str, float] = {
        "prompt_tokens": reports[-1]["promptTokenCount"],
        "response_tokens": response,
        "thought_tokens": thoughts,
        "total_tokens": prompt + response + thoughts,  # the server's total may leave out thoughts
    }
    if not all(report.get("promptTokensDetails") for report in reports):
        return row

    def count(side: str, *modalities: str) -> int:
        details = (
            detail for report in reports for detail in report.get(f"{side}TokensDetails", [])
        )
        return sum(d.get("tokenCount", 0) for d in details if d.get("modality") in modalities)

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
