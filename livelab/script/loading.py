"""`scripts`: a Script for each clip or recording in a folder, or each case of an ADK eval set."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import chardet
from google.genai import types
from pydantic import ValidationError

from livelab.arguments import PathLike, as_path
from livelab.errors import InputError, LabError
from livelab.journal.files import MANIFEST
from livelab.results import Recording, load
from livelab.script.script import Script
from livelab.wire import audio_rate

_AUDIO = {
    *(".wav", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".flac", ".mp3", ".aac", ".amr"),
    *(".ogg", ".oga", ".opus", ".m4a", ".mp4", ".mov", ".3gp", ".webm", ".weba", ".mka", ".mkv"),
    *(".wma", ".avi", ".mpeg", ".mpga", ".pcm", ".raw"),
}
_NOT_CALLERS = (".", "__MACOSX", "livelab-runs")  # how names that are passed over begin


def scripts(path: PathLike) -> dict[str, Script]:
    """A Script for each caller at a path, by name, for `lab.compare`.

    Args:
        path: A folder of audio files and recordings, one such file, or an ADK `.evalset.json`.
            A `.txt` with a clip's name holds its true words. Other files are skipped.

    Raises:
        InputError: It names every file that cannot be used.

    Example:
        >>> lab.compare(scripts("callers/"), vary(silence_duration_ms=[500, 1200]))
    """
    root = as_path(path)
    if root.suffix.lower() == ".json":
        return _eval_set(root)
    is_folder = root.is_dir() and not _is_recording(root)
    files = list(_callers(root)) if is_folder else [root]
    if not files:
        raise InputError(f"There is no audio file or recording in '{root}'. Give another folder.")
    names = [file.relative_to(root if is_folder else root.parent) for file in files]
    uses = Counter(name.with_suffix("") for name in names)
    found, faults = {}, []
    for file, name in zip(files, names, strict=True):
        short = name.with_suffix("") if uses[name.with_suffix("")] == 1 else name
        try:
            found[short.as_posix()] = _script(file)
        except (LabError, OSError) as error:
            faults.append(str(error) if file.name in str(error) else f"'{file}': {error}")
    if faults:
        raise InputError("\n".join(faults))
    return found


def _callers(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(_NOT_CALLERS):
            continue
        if _is_recording(path) or (path.suffix.lower() in _AUDIO and not path.is_dir()):
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _callers(path)


def _is_recording(path: Path) -> bool:
    """Whether this is one call. A broken zip counts, so that it is named and not passed over."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return (path / MANIFEST).is_file()
    return not zipfile.is_zipfile(path) or zipfile.Path(path, MANIFEST).exists()


def _script(file: Path) -> Script:
    words = None
    for note in (file.with_suffix(".txt"), file.with_suffix(".TXT"), Path(f"{file}.txt")):
        if note.is_file():
            data = note.read_bytes()
            found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB)
            if not found["encoding"]:
                raise InputError(f"'{note}' is not text. Save it again as UTF-8.")
            words = " ".join(data.decode(found["encoding"], "replace").split()) or None
    if _is_recording(file) and isinstance(recording := load(file), Recording):
        return Script().replay(recording, text=words)
    if file.suffix.lower() == ".zip" and file.is_file():
        raise InputError(f"'{file}' is not one call's recording. Unzip it, and give the folder.")
    return Script().play(file, text=words)


def _eval_set(path: Path) -> dict[str, Script]:
    from google.adk.evaluation.eval_case import get_all_tool_calls  # slow to import
    from google.adk.evaluation.eval_set import EvalSet

    advice = f"Cannot read '{path}' as an eval set, as `adk web` saves one"
    try:
        cases = EvalSet.model_validate_json(json.dumps(json.loads(path.read_bytes()))).eval_cases
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{advice}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{advice}: {error}.") from error
    found: dict[str, Script] = {}
    for case in cases:
        start = case.session_input
        try:
            if case.eval_id in found:
                raise InputError("Another case has the same id. Rename one.")
            if not case.conversation or (start and start.events):
                raise InputError("A script needs all of its turns written out in `conversation`.")
            script = Script(state=start.state if start else {})
            for turn in case.conversation:
                script = _send(script, turn.user_content).wait_for_reply()
                for call in get_all_tool_calls(turn.intermediate_data):
                    script = script.expect(tool=call.name, args=call.args or None)
            state = case.final_session_state
            found[case.eval_id] = script.expect(state=state) if state else script
        except InputError as error:
            raise InputError(f"Cannot use the case {case.eval_id!r} in '{path}'. {error}") from None
    if not found:
        raise InputError(f"The eval set '{path}' has no cases. Add a session to it in `adk web`.")
    return found


def _send(script: Script, content: types.Content) -> Script:
    """The script, with one turn of an eval case added."""
    parts, spoken = content.parts or [], False
    for blob in (part.inline_data for part in parts if not part.text):
        kind = (blob and blob.mime_type) or ""
        if not (blob and blob.data and kind.startswith(("audio/", "image/"))):
            raise InputError("A turn may hold only text, audio and pictures.")
        if kind.startswith("image/"):
            script = script.show(blob.data)
        else:
            script, spoken = script.play(blob.data, audio_rate(kind) or None), True
    text = "\n".join(part.text for part in parts if part.text)
    return script.type(text) if text and not spoken else script
