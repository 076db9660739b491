"""What Airflow's provider discovery reads. It runs before Airflow is configured, so it imports nothing."""

from typing import Any

DEFAULTS = {"root": "~/nni-experiments", "defer_after": "120", "poll_interval": "2"}
_DESCRIPTIONS = {
    "root": "Where runs are stored, unless a sweep file says otherwise. Workers and the triggerer must all see it.",
    "defer_after": "Seconds without a decision after which the dispatch task frees its worker slot.",
    "poll_interval": "Seconds between the polls of a deferred task.",
}
_OPENPAI_CONNECTION = {
    "connection-type": "openpai",
    "hook-name": "OpenPAI",
    "hook-class-name": "nni_airflow.hooks.openpai.OpenPaiHook",
    "ui-field-behaviour": {
        "hidden-fields": ["schema", "extra"],
        "relabeling": {"login": "User name", "password": "Token"},
        "placeholders": {"host": "https://pai.example.com"},
    },
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {
            "description": _DESCRIPTIONS[name],
            "version_added": "0.1.0",
            "type": "string" if name == "root" else "float",
            "example": None,
            "default": default,
        }
        for name, default in DEFAULTS.items()
    }
    return {
        "package-name": "nni-airflow",
        "name": "NNI sweeps",
        "description": "Hyperparameter sweeps on reusable environments.",
        "hooks": [{"integration-name": "OpenPAI", "python-modules": ["nni_airflow.hooks.openpai"]}],
        "connection-types": [_OPENPAI_CONNECTION],
        "task-decorators": [{"name": "sweep", "class-name": "nni_airflow.decorator.sweep_task"}],
        "config": {"nni": {"description": "Settings of nni-airflow.", "options": options}},
    }
