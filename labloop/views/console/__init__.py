"""The operator's console."""

from labloop.views.console.entry import watch

__all__ = ["watch"]
