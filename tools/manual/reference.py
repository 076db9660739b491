"""The reference pages, made from the models, the command line's parser and the docstrings."""

import argparse
import inspect
import json
import re
from collections.abc import Iterator
from typing import Any

import nni_airflow
from nni_airflow.cli.main import make_parser
from nni_airflow.config.schema import sweep_schema

_UNSUPPORTED = ("AmlBlock", "DlcBlock")


def blocks() -> dict[str, dict[str, Any]]:
    """By its model's name, the keys of each block that are in use."""
    schema = sweep_schema()
    found = {name: block.get("properties", {}) for name, block in ({"Sweep": schema} | schema["$defs"]).items()}
    return {
        name: {key: entry for key, entry in keys.items() if not entry.get("deprecated")}
        for name, keys in found.items()
        if name not in _UNSUPPORTED
    }


def keys_page() -> Iterator[str]:
    yield "# Keys\n\nThese are all the keys of [a sweep file](../sweep-file.md), and of the blocks in it."
    for name, keys in blocks().items():
        yield f"\n## {_title(name)}\n\n| Key | Default | Meaning |\n|---|---|---|"
        for key, entry in keys.items():
            default = "" if entry.get("default") in (None, [], {}) else f"`{json.dumps(entry['default'])}`"
            inner = [
                one
                for one in dict.fromkeys(re.findall(r"#/\$defs/(\w+)", json.dumps(entry)))
                if one not in _UNSUPPORTED
            ]
            links = ", ".join(f"[{_title(one)}](#{_title(one).lower().replace(' ', '-')})" for one in inner)
            meaning = entry["description"].replace("<", "&lt;").replace("|", "&#124;")
            yield f"| `{key}` | {default} | {meaning}{f' See {links}.' if links else ''} |"


def commands_page() -> Iterator[str]:
    yield "# Commands\n\nThis is the help of each command. [The command line](../command-line.md) explains them."
    commands = next(action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        yield f"\n## {name}\n\n```text\n{parser.format_help()}```"


def python_page() -> Iterator[str]:
    yield "# Python\n\nImport these from `nni_airflow`. For `@task.sweep`, see [its guide](../functions.md)."
    for name in nni_airflow.__all__:
        value = getattr(nni_airflow, name)
        signature = (
            f"{name}{inspect.signature(value)}"
            if inspect.isfunction(value)
            else f"class {name}({value.__base__.__name__})"
        )
        yield f"\n## {name}\n\n```python\n{re.sub(r'(?:[a-z_]+[.])+(?=[A-Z])', '', signature)}\n```\n"
        yield re.sub(r"^:param (\w+):", r"- `\1`:", inspect.getdoc(value) or "", flags=re.M)


def _title(model: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", model.removesuffix("Block"))


PAGES = {"reference/keys.md": keys_page, "reference/commands.md": commands_page, "reference/python.md": python_page}
