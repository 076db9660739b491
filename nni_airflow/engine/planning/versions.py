"""What each stage's results depend on, boiled down so that a resumed run can tell which stages have changed."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from nni_airflow.config.loading import SweepFile
from nni_airflow.config.pipeline import Stage, item_names
from nni_airflow.config.safety import command_without_secrets, inputs_without_secrets
from nni_airflow.errors import InputError
from nni_airflow.transport.storage import Storage

MAX_RESOURCE_FILES = 1_000_000
_SOURCE = re.compile(
    r"\.(pyx?|ipynb|sh|bat|cmd|ps1|r|jl|lua|[jt]s|cu?|cc|cpp|h|go|rs|java|sql|ya?ml|toml|cfg|ini)$", re.I
)
_LARGEST_SOURCE = 2**20
_DECISIVE_KEYS = {"search_space", "inputs", "tuner", "assessor", "objective", "constraints", "repeats"}


def config_version(stage: Stage) -> str:
    """Limits, budgets and the like are no part of it: changing those extends a stage, or does not concern it."""
    sweep = stage.sweep
    config = sweep.model_dump(mode="json", include=_DECISIVE_KEYS)
    config |= {"forEach": sorted(names)} if (names := item_names(sweep)) else {}  # items may come and go
    # Nor are secrets, so that moving one to env need cost no results.
    config["inputs"] = inputs_without_secrets(config["inputs"])
    commands = [command_without_secrets(command, sweep.env) for command in stage.commands]
    # What counts is the directions that hold, and not where they are stated.
    directions = [objective.pop("mode") for objective in config["objective"]]
    directions += [sweep.assessor.mode or directions[0]] if sweep.assessor else []
    for algorithm in filter(None, [config["tuner"], config["assessor"]]):
        algorithm["classArgs"].pop("optimize_mode", None)
    return _digest([config, stage.needs_direction and directions, commands])


class Sources:
    """A stage's code is every source file but the scripts that only others run, and each file named in those."""

    def __init__(self, file: SweepFile, archives: Iterable[Path]) -> None:
        checksums, texts = self.checksums, self._texts = _read_sources(archives)
        for name, source in file.made_files.items():  # blank lines at the top only keep the DAG file's line numbers
            checksums[name] = [zlib.crc32(source.lstrip(b"\n"))]
        stages = file.pipeline.values()
        self.config_files = [file.path, *(Path(path) for stage in stages for path in stage.sweep.input_files)]
        for name in list(filter(self._is_config, checksums)):
            del checksums[name]
            texts.pop(name, None)
        scripts = {stage.name: _named_in(_calls(stage), checksums, is_command=True) for stage in stages}
        blocks = (block for stage in stages for block in (stage.sweep.tuner, stage.sweep.assessor) if block)
        imports = "\n".join(f"import {block.class_name}" for block in blocks if block.class_name)
        algorithms = _named_in(imports, checksums)
        mentions = {name: _named_in(text, checksums) for name, text in texts.items()} if len(texts) < 2000 else {}
        self._own: dict[str, set[str]] = {}
        for stage in stages:
            own = (texts.keys() - algorithms.union(*scripts.values()) if mentions else set(texts)) | scripts[stage.name]
            while more := set().union(*(mentions.get(name, ()) for name in own)) - own:
                own |= more
            self._own[stage.name] = own
        self.set_up = _named_in(file.sweep.setup_command or "", checksums, is_command=True)
        """The files that `setupCommand` names, which concern every stage."""

    def versions(self, staging: Storage) -> dict[str, str]:
        """By stage, the digest of a listing of its code. The listing is written to `staging`."""
        versions = {}
        for stage, own in self._own.items():
            listing = sorted((name, self.checksums[name]) for name in own)
            versions[stage] = _digest(listing)
            staging.write(listing_path(versions[stage]), json.dumps(listing).encode())
        return versions

    def texts_of(self, stage: Stage) -> dict[str, str]:
        return {name: self._texts[name] for name in sorted(self._own[stage.name] | self.set_up) if name in self._texts}

    def is_data(self, name: str) -> bool:
        """Whether it is a file that the versions of the code may not cover."""
        return name in self.set_up or not (is_source(name) or self._is_config(name))

    def _is_config(self, name: str) -> bool:
        return any(path.as_posix().endswith(f"/{name}") for path in self.config_files)


def is_source(name: str) -> bool:
    return bool(_SOURCE.search(name))


def listing_path(version: str) -> str:
    return f"code/{version}.json"


def differences(old_listing: bytes, new_listing: bytes) -> dict[str, str]:
    """In words, by the file's name."""
    old, new = dict(json.loads(old_listing)), dict(json.loads(new_listing))
    names = (name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name))
    return {name: describe_change(name, name in old, name in new) for name in names}


def describe_change(name: str, was_there: bool, is_there: bool) -> str:
    return f"{name} is {'new' if not was_there else 'gone' if not is_there else 'edited'}"


def _calls(stage: Stage) -> str:
    module = (stage.sweep.trial_function or "").partition(":")[0]
    return "\n".join([*stage.commands, f"-m {module}"])


def _read_sources(archives: Iterable[Path]) -> tuple[dict[str, list[int]], dict[str, str]]:
    checksums: dict[str, list[int]] = {}
    texts = {}
    for path in sorted(archives):
        with zipfile.ZipFile(path) as archive:
            for member in (member for member in archive.infolist() if not member.is_dir()):
                checksums[member.filename] = sorted([*checksums.get(member.filename, ()), member.CRC])
                if is_source(member.filename):
                    with archive.open(member) as source:
                        texts[member.filename] = source.read(_LARGEST_SOURCE).decode(errors="replace")
    return checksums, texts


def _named_in(text: str, files: Iterable[str], *, is_command: bool = False) -> set[str]:
    """The files that `text` names in full, or as a module that it imports or runs."""
    words = set(re.findall(r"[\w.+-]+", text))
    lines = re.findall(r"-m\s+(\S+)" if is_command else r"^\s*(?:import|from)\s(.*)", text, re.M)
    words |= {f"{module}.py" for line in lines for module in re.findall(r"\w+", line)}
    return {name for name in files if name.rpartition("/")[2] in words}


def resource_path(name: str, original: Path) -> str:
    """Where on a site it goes. The path holds a digest of its content."""
    if not original.exists():
        raise InputError(
            f"resources.{name}: {original} does not exist. For a path on the machines, write {{remote: PATH}}."
        )
    digest = hashlib.sha256()
    for count, path in enumerate(sorted(original.rglob("*")) if original.is_dir() else [original]):
        if count >= MAX_RESOURCE_FILES:
            raise InputError(f"resources.{name}: has over {MAX_RESOURCE_FILES:,} files. Write {{remote: PATH}}.")
        if path.is_file():
            digest.update(f"{path.relative_to(original)}\0{_content_mark(path)}\0".encode(errors="replace"))
    return str(PurePosixPath("resources", f"{name}-{digest.hexdigest()[:12]}", original.name))


def _content_mark(path: Path) -> str:
    """A large file is known by its size and time, since reading it could take longer than the sweep."""
    try:
        status = path.stat()
        if status.st_size > 16 * _LARGEST_SOURCE:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"resources: {path} cannot be read: {error.strerror}.") from None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
