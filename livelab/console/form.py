"""The RunConfig form: builds a variant, shows its Python, and adds it as a lane."""

import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from google.genai import types

from livelab import service
from livelab.errors import LabError
from livelab.variants import Variant, vary

_KEEP = object()
_ON_OFF = {"on": True, "off": False}
_TRANSCRIPTION = {"on": types.AudioTranscriptionConfig(), "off": None}
_SENSITIVITY = {"high": "HIGH", "low": "LOW"}
_COMPRESSION = types.ContextWindowCompressionConfig(sliding_window=types.SlidingWindow())


def _ms(*values: int) -> dict[str, int]:
    return {f"{value} ms": value for value in values}


# A label, the field as `vary` knows it, and the choices.
_FIELDS: list[tuple[str, str, dict[str, Any]]] = [
    ("Modality", "response_modalities", {"audio": ["AUDIO"], "text": ["TEXT"]}),
    (
        "Voice",
        "speech_config.voice_config.prebuilt_voice_config.voice_name",
        {v: v for v in service.VOICES},
    ),
    ("Input transcription", "input_audio_transcription", _TRANSCRIPTION),
    ("Output transcription", "output_audio_transcription", _TRANSCRIPTION),
    ("VAD", "automatic_activity_detection.disabled", {"automatic": False, "manual": True}),
    ("Silence ends a turn", "silence_duration_ms", _ms(100, 200, 300, 500, 800, 1000, 1500, 2000)),
    ("Prefix padding", "prefix_padding_ms", _ms(0, 20, 50, 100, 200, 300, 500)),
    ("Start sensitivity", "start_of_speech_sensitivity", _SENSITIVITY),
    ("End sensitivity", "end_of_speech_sensitivity", _SENSITIVITY),
    (
        "Speech interrupts",
        "activity_handling",
        {"yes": "START_OF_ACTIVITY_INTERRUPTS", "no": "NO_INTERRUPTION"},
    ),
    ("Proactive audio", "proactive_audio", _ON_OFF),
    ("Affective dialog", "enable_affective_dialog", _ON_OFF),
    ("Compression", "context_window_compression", {"on": _COMPRESSION, "off": None}),
    ("Resumption", "session_resumption", {"on": types.SessionResumptionConfig(), "off": None}),
    ("Explicit VAD signals", "explicit_vad_signal", {"on": True, "off": None}),
    ("Save live blobs", "save_live_blob", _ON_OFF),
]


class Form:
    """A folded form over a console's variants. Its fields are made when it is first opened.

    Args:
        variants: The console's variants, as they stand.
        replace: Gives the console new ones, or raises LabError.
    """

    def __init__(
        self, variants: dict[str, Variant], replace: Callable[[dict[str, Variant]], None]
    ) -> None:
        self._variants, self._replace = variants, replace
        self._body = widgets.VBox()
        self.widget = widgets.Accordion([self._body], titles=["RunConfig"])
        self.widget.add_class("ll-form")
        self.widget.observe(lambda _: self._build(), "selected_index")

    def _build(self) -> None:
        if self._body.children:
            return

        def dropdown(label: str, options: dict[str, Any]) -> Any:
            field = widgets.Dropdown(
                description=label,
                options=list(options),
                style={"description_width": "135px"},
                layout={"width": "270px", "max_width": "95%"},
            )
            field.observe(lambda _: self._show(), "value")
            return field

        self._base = dropdown("Start from lane", self._variants)
        self._base.layout.width = "544px"
        self._fields = [dropdown(label, {"as it is": _KEEP} | c) for label, _, c in _FIELDS]
        add = widgets.Button(description="Add as a lane")
        remove = widgets.Button(description="Remove that lane")
        add.on_click(lambda _: self._add())
        remove.on_click(lambda _: self._remove())
        self._message, self._python = widgets.HTML(), widgets.HTML()
        self._body.children = [
            widgets.Box(row, layout={"flex_flow": "row wrap"})
            for row in ([self._base, remove], self._fields, [add, self._message], [self._python])
        ]
        self._show()

    def _chosen(self) -> tuple[str, Variant]:
        picked = [
            (label, name, field.value, choices[field.value])
            for (label, name, choices), field in zip(_FIELDS, self._fields, strict=True)
            if field.index
        ]
        base = self._variants[self._base.value]
        (variant,) = vary(base, **{name: [value] for _, name, _, value in picked}).values()
        changes = [f"{label.lower()}: {choice}" for label, _, choice, _ in picked]
        stem = [self._base.value] if self._base.value != "default" or not changes else []
        return ", ".join(stem + changes), variant

    def _show(self) -> None:
        source = html.escape(self._chosen()[1].python())
        self._python.value = f'<pre class="ll-python tex2jax_ignore mathjax_ignore">{source}</pre>'

    def _add(self) -> None:
        name, variant = self._chosen()
        if name in self._variants:
            self._message.value = "That lane is there already. Change a field first."
        else:
            self._apply({**self._variants, name: variant})

    def _remove(self) -> None:
        if rest := {k: v for k, v in self._variants.items() if k != self._base.value}:
            self._apply(rest)
        else:
            self._message.value = "That is the only lane. Add another before you remove it."

    def _apply(self, variants: dict[str, Variant]) -> None:
        try:
            self._replace(variants)
        except LabError as error:
            self._message.value = html.escape(str(error))
            return
        self._variants = variants
        self._base.options = list(variants)
        self._message.value = "The lanes change from the next Start."
