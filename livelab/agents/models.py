"""Copies of an agent's models, so that the user's own are never changed."""

from typing import Any

from google.adk.models import BaseLlm, Gemini


def why_not_plain(model: BaseLlm) -> str | None:
    """Says what a model is, unless it is a plain Gemini.

    Only a plain one builds its client from its arguments, so only a copy of such a model can be
    tapped or pointed at another backend.
    """
    if type(model) is not Gemini:
        return f"a {type(model).__name__}"
    return "a Gemini with a prebuilt client" if model.client else None


def changed(model: Gemini, /, **changes: Any) -> Gemini:
    """A copy with other arguments. model_copy() would keep the client, and its old endpoint."""
    return Gemini(**{name: getattr(model, name) for name in model.model_fields_set} | changes)


def renamed(model: BaseLlm | None, name: str) -> BaseLlm:
    """The model under another name, keeping a plain Gemini's other settings."""
    return changed(model, model=name) if type(model) is Gemini else Gemini(model=name)
