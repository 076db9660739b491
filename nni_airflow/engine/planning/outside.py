"""What trials see of this machine beside their snapshot: modules, and data that is linked."""

import glob
import itertools
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from nni_airflow.engine.planning.mentions import CONFIG, Mentions, paths_in, quoted_in

_LEVELS_UP = 3
_MOST_MODULES = 5000
_MOST_FILES_OF_A_PACKAGE = 50_000
_NOT_THE_USERS = ("__pycache__", ".git", "site-packages", "dist-packages", "node_modules")
_CHANGES_THE_PATH = re.compile(r"sys\.path|import path|addsitedir|PYTHONPATH|pip3? +install")
_GOES_UP = re.compile(r"""["']\.\.["']|\.parent\.parent|\.parents\[|dirname\(.*dirname|pardir""")


class OutsideFiles:
    """Those of one code folder. Files are named by their path from it."""

    def __init__(self, folder: Path, shipped: Collection[str], passed_over: Collection[Path]) -> None:
        self._folder, self._shipped = folder, shipped
        self._passed_over = {os.path.realpath(path) for path in passed_over}

    def modules(self, texts: dict[str, str]) -> dict[str, str]:
        """The text of each that `texts` import or run, and that those import. A package counts as a whole."""
        found: dict[str, str] = {}
        roots = {Path(self._folder, entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
        wanted: set[str] = set()
        tried: set[tuple[Path, str]] = set()
        while texts and len(found) < _MOST_MODULES:
            scripts = [path for name, text in texts.items() for path in self._scripts(name, text)]
            roots |= {script.parent for script in scripts}
            for name, text in texts.items():
                roots |= self._import_roots(name, text) | self._folders_in_settings(name, text)
                wanted |= _imported(text)
            untried = {(root, module) for root in filter(self._is_the_users, roots) for module in wanted} - tried
            tried |= untried
            texts = {}
            for path in (*scripts, *(path for root, module in untried for path in self._files_of(root, module))):
                if (name := self._name(path)) not in self._shipped and name not in found:
                    with suppress(OSError):
                        found[name] = texts[name] = path.read_text(errors="replace")
        return found

    def linked_files(self, mentions: Mentions, left_out: Collection[str]) -> Iterator[tuple[str, Path]]:
        """Those that the text leads to, among what the snapshot leaves out and what lies beside the folder."""
        for name in filter(mentions.may_read, (name for name in left_out if self._is_the_users(self._folder / name))):
            yield from ((self._name(path), path) for path in self._walk(self._folder / name))
        for place in sorted({path for name, text in mentions.texts.items() for path in self._beside(name, text)}):
            yield from (
                (self._name(path), path)
                for path in self._walk(place)
                if path == place or path.suffix not in (".py", ".ipynb")
            )

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)

    def _starts(self, name: str) -> set[Path]:
        """Where a relative path in that file may begin."""
        return {self._folder, _joined(self._folder, name).parent if name != CONFIG else self._folder}

    def _import_roots(self, name: str, text: str) -> set[Path]:
        """The folders that the text may put on Python's path. It is not run, so each way to join them is tried."""
        if not _CHANGES_THE_PATH.search(text):
            return set()
        lines = filter(_CHANGES_THE_PATH.search, text.splitlines())
        unquoted = {path.removeprefix("*/") for line in lines for path in paths_in(line) if "/" in path}
        pieces = quoted_in(text) | unquoted | {"src"}
        roots = fresh = {above for start in self._starts(name) for above in (start, *start.parents[:-1][:_LEVELS_UP])}
        for _ in range(3):
            joined = {_joined(root, piece) for root in fresh for piece in pieces if piece.strip("./")}
            fresh = set(filter(os.path.isdir, joined - roots))
            roots = roots | fresh
        return roots

    def _folders_in_settings(self, name: str, text: str) -> set[Path]:
        """A script may put one that it is given in a variable or an argument on its path."""
        paths = (_joined(self._folder, path.removeprefix("*/")) for path in _upward_paths(text) if name == CONFIG)
        return set(filter(os.path.isdir, paths))

    def _scripts(self, name: str, text: str) -> Iterator[Path]:
        for path in (path for path in _upward_paths(text) if path.endswith((".py", ".sh"))):
            yield from filter(os.path.isfile, (_joined(start, path.removeprefix("*/")) for start in self._starts(name)))

    def _files_of(self, root: Path, module: str) -> Iterator[Path]:
        if os.path.isfile(root / f"{module}.py"):
            yield root / f"{module}.py"
        elif module not in sys.stdlib_module_names and os.path.isdir(root / module):
            files = itertools.islice(self._walk(root / module), _MOST_FILES_OF_A_PACKAGE)
            yield from (path for path in files if path.suffix == ".py")

    def _beside(self, name: str, text: str) -> Iterator[Path]:
        patterns = {path[path.index("../") :] for path in _upward_paths(text) if re.search(r"\.\./[^./]", path)}
        if _GOES_UP.search(text) and self._folder.parent.name:  # as in `Path(__file__).parent.parent / "data"`
            pieces = (piece for piece in quoted_in(text) if piece[0].isalnum())
            patterns |= {f"../{piece}" for piece in pieces if not os.path.exists(self._folder / piece)}
        for start in self._starts(name):
            for path in (_joined(start, match) for pattern in patterns for match in glob.glob(pattern, root_dir=start)):
                if not path.is_relative_to(self._folder) and not self._folder.is_relative_to(path):
                    yield path

    def _is_the_users(self, path: Path) -> bool:
        is_foreign = path.name in _NOT_THE_USERS or os.path.exists(path / "pyvenv.cfg")
        return not is_foreign and os.path.realpath(path) not in self._passed_over

    def _walk(self, top: Path) -> Iterator[Path]:
        """Links are followed, each folder once."""
        if not self._is_the_users(top):
            return
        if os.path.isfile(top):
            yield top
        seen = set()
        for parent, folders, names in os.walk(top, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if self._is_the_users(Path(parent, name)))
            yield from (Path(parent, name) for name in sorted(names))


def _joined(folder: Path, path: str) -> Path:
    return Path(os.path.normpath(folder / path))


def _upward_paths(text: str) -> set[str]:
    return {path for line in text.splitlines() if "../" in line for path in paths_in(line) if "../" in path}


def _imported(text: str) -> set[str]:
    """Top-level names. It errs towards too many, since a name counts only if there is such a module."""
    lists = re.findall(r"(?:^|[;:])[ \t]*import[ \t]+([\w., \t]+)", text, re.M)
    names = {name for line in lists for name in re.findall(r"(?:^|,)\s*(\w+)", line)}
    names |= set(re.findall(r"\bfrom\s+(\w+)[\w.]*\s+import\b", text)) | set(re.findall(r"-m\s+(\w+)", text))
    if re.search("import_module|__import__", text):
        names |= {word.partition(".")[0] for word in quoted_in(text)}
    return set(filter(str.isidentifier, names))
