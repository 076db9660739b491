"""Which files a stage may read, as far as the text of its code and config shows."""

import fnmatch
import json
import re
from functools import cached_property

from nni_airflow.config.pipeline import Stage

CONFIG = ""
"""The name of the text that holds a stage's commands and values."""

_OUR_COMMAND = re.compile(r"^.*\bnni[-_]airflow +(run|trials|report|logs)\b.*$", re.M)
_PLACEHOLDER = re.compile(r"\$?\{[^{}\n]*\}|%\d*[sd]|\$\w+|\[[\w!-]+\]")
_LISTS_A_FOLDER = re.compile(r"""(listdir|scandir|walk)\((?!\s*["']\w)|iterdir|["'](\./?|\*)["'](?!\.)""")


class Mentions:
    def __init__(self, stage: Stage, sources: dict[str, str]) -> None:
        sweep = stage.sweep
        variables = (f"{name}={value}" for name, value in sweep.env.items())
        values = json.dumps([sweep.inputs, sweep.for_each, sweep.search_space], default=str, ensure_ascii=False)
        module = (sweep.trial_function or "").partition(":")[0]
        config = "\n".join([*stage.commands, sweep.setup_command or "", f"-m {module}", *variables, values])
        # What a script redirects our own commands to is no input of the trials.
        self.texts = {name: _OUR_COMMAND.sub("", text) for name, text in sources.items()} | {CONFIG: config}
        """By the path of each from the code's folder."""

    def names(self, path: str) -> bool:
        """Whether the file's own name stands in the text."""
        name = path.rpartition("/")[2]
        return name.removesuffix(".py") in self._words or name in self._words or (" " in name and name in self._text)

    def leads_to(self, path: str) -> bool:
        """Also by the name of a folder above it, or by a pattern such as `data/*.csv` or `part-{n}.csv`."""
        parts = (part for part in path.split("/") if part != "..")
        return any(map(self.names, parts)) or any(pattern.match(f"./{path}") for pattern in self._patterns)

    def may_read(self, path: str) -> bool:
        """Also by listing the code's folder."""
        return self.leads_to(path) or ("/" not in path and self._lists_a_folder)

    @cached_property
    def _text(self) -> str:
        return "\n".join(self.texts.values())

    @cached_property
    def _words(self) -> set[str]:
        names = set(re.findall(r"[\w.+-]+", self._text))
        return names | set(re.findall(r"\w+", " ".join(names)))

    @cached_property
    def _lists_a_folder(self) -> bool:
        return bool(_LISTS_A_FOLDER.search(self._text))

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        found = {f"*{suffix}" for suffix in re.findall(r"""["'](\.\w+)["']""", self._text)}
        lines = (
            line
            for name, text in self.texts.items()
            for line in text.splitlines()
            if not name.endswith(".py") or '"' in line or "'" in line  # in Python, a bare * multiplies
        )
        found |= {path for path in paths_in("\n".join(lines)) if re.search(r"[*?].*\.[A-Za-z]\w*$|[\w-]{3}[*?]", path)}
        return [re.compile(fnmatch.translate("*/" + re.sub(r"^([.*]+/)+", "", pattern))) for pattern in found]


def paths_in(text: str) -> set[str]:
    """All that could be a path, with `*` for each part that is filled in when the code runs."""
    return {path for path in re.findall(r"[\w.+*?/-]+", _PLACEHOLDER.sub("*", text)) if len(path) < 250}


def quoted_in(text: str) -> set[str]:
    return set(re.findall(r"""["']([\w.+/ -]{1,250})(?=["'])""", text))
