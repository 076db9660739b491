"""The version of all that is stored: the plan, the journal, the history and requests."""

from typing import Any

Json = dict[str, Any]

FORMAT = 2
"""Raised with any addition, so that an older release refuses it by its version, and does not take it for damage."""
