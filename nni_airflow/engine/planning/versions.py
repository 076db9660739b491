"""What each stage's results depend on, boiled down so that a resumed run can tell which stages have changed."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from nni_airflow.errors import InputError
from nni_airflow.spec.loading import SweepFile
from nni_airflow.spec.pipeline import Stage
from nni_airflow.transport.storage import Storage

MAX_RESOURCE_FILES = 1_000_000
_SOURCE = re.compile(
    r"\.(pyx?|ipynb|sh|bat|cmd|ps1|r|jl|lua|[jt]s|cu?|cc|cpp|h|go|rs|java|sql|ya?ml|toml|cfg|ini)$", re.I
)
_LARGEST_SOURCE = 2**20
_DECISIVE_KEYS = {"search_space", "inputs", "tuner", "assessor", "objective"}


def config_version(stage: Stage) -> str:
    """Limits, budgets and the like are no part of it: changing those extends a stage, or does not concern it."""
    return _digest([stage.sweep.model_dump(mode="json", include=_DECISIVE_KEYS), stage.commands])


def code_versions(file: SweepFile, archives: Iterable[Path], staging: Storage) -> dict[str, str]:
    """A stage's code is every source file but the scripts that only others run, and each file named in those.

    Each version is the digest of a listing of those files, which is written to `staging`.
    """
    checksums, texts = _read_sources(archives)
    for name, source in file.made_files.items():  # blank lines at the top only keep the DAG file's line numbers
        checksums[name] = [zlib.crc32(source.lstrip(b"\n"))]
    stages = file.pipeline.values()
    inputs = [str(file.path), *(path for stage in stages for path in stage.sweep.input_files)]
    for name in [name for name in checksums if any(Path(path).as_posix().endswith(f"/{name}") for path in inputs)]:
        del checksums[name]  # these are config
        texts.pop(name, None)
    scripts = {stage.name: _named_in(_calls(stage), checksums, is_command=True) for stage in stages}
    blocks = (block for stage in stages for block in (stage.sweep.tuner, stage.sweep.assessor) if block)
    algorithms = _named_in("\n".join(f"import {block.class_name}" for block in blocks if block.class_name), checksums)
    mentions = {name: _named_in(text, checksums) for name, text in texts.items()} if len(texts) < 2000 else {}
    versions = {}
    for stage in stages:
        own = (texts.keys() - algorithms.union(*scripts.values()) if mentions else set(texts)) | scripts[stage.name]
        while more := set().union(*(mentions.get(name, ()) for name in own)) - own:
            own |= more
        listing = sorted((name, checksums[name]) for name in own)
        versions[stage.name] = _digest(listing)
        staging.write(listing_path(versions[stage.name]), json.dumps(listing).encode())
    return versions


def listing_path(version: str) -> str:
    return f"code/{version}.json"


def differences(old_listing: bytes, new_listing: bytes) -> list[str]:
    old, new = dict(json.loads(old_listing)), dict(json.loads(new_listing))
    return [
        f"{name} is {'new' if name not in old else 'gone' if name not in new else 'edited'}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]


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
                if _SOURCE.search(member.filename):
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
