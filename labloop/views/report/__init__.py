"""One offline HTML page about a run, finished or not."""

from labloop.views.report.page import report

__all__ = ["report"]
