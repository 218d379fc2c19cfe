"""What a run gives back."""

from livelab.arguments import PathLike
from livelab.results.comparison import Comparison
from livelab.results.recording import Check, Recording

__all__ = ["Check", "Comparison", "Recording", "load"]


def load(path: PathLike) -> Recording | Comparison:
    """Opens a file made by `save()`, or a run's folder, finished or not.

    Raises:
        LabError: It is not a recording, or has a newer format. One that is only damaged opens as
            far as it goes, and has the finding `recording-damaged`.
    """
    from livelab.journal import reading

    traces, is_comparison = reading.load(path)
    recordings = [Recording(trace) for trace in traces]
    return Comparison(recordings) if is_comparison else recordings[0]
