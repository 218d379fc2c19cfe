"""Plots and pages, as functions of `Analysis` objects. They present, and measure nothing."""

from livelab.views.pages import check_html, comparison_html, recording_html
from livelab.views.plots import plot_comparison, plot_tokens
from livelab.views.replay import replay_html, write_report
from livelab.views.studies import plot_conditions, plot_tradeoff
from livelab.views.timing import plot_timing

__all__ = [
    "check_html",
    "comparison_html",
    "plot_comparison",
    "plot_conditions",
    "plot_timing",
    "plot_tokens",
    "plot_tradeoff",
    "recording_html",
    "replay_html",
    "write_report",
]
