"""The version of all that is stored: the plan, the journal, the history and requests."""

from typing import Any

from nni_airflow.errors import SweepError

Json = dict[str, Any]

FORMAT = 1
"""Raised with any addition, so that an older release refuses it by its version, and does not take it for damage."""


def check_format(document: Any, address: str) -> None:
    if document["format"] > FORMAT:
        raise SweepError(
            f"{address} has format version {document['format']}, but this nni-airflow reads version {FORMAT}. "
            "Upgrade nni-airflow."
        )
