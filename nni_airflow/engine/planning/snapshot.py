"""A snapshot of a code folder, so that a deployment in mid-sweep changes no trial."""

import hashlib
import logging
import os
import re
import subprocess
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from nni_airflow.config.loading import SweepFile
from nni_airflow.config.masking import files_with_secrets, holds_a_secret, original_name
from nni_airflow.engine.planning.versions import is_source
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.errors import InputError
from nni_airflow.platforms.base import Code
from nni_airflow.runner.folders.layout import MOST_COPIED_BYTES, MOST_COPIED_FILES, MOST_FILES

log = logging.getLogger(__name__)

MAX_BYTES = 2**30
MAX_FILES = 50_000
_IGNORE_FILE = ".nniignore"
_CREDENTIALS = re.compile(
    r"(^|/)(\.env(\.(?!example$|sample$|template$|dist$)[\w.-]+)?|[\w.-]+\.env|\.envrc|[._]netrc|\.pgpass|\.my\.cnf"
    r"|\.pypirc|\.npmrc|\.git-credentials|\.s3cfg|\.boto|\.databrickscfg|\.vault-token|kaggle\.json"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_[\w-]+)?|kubeconfig(\.ya?ml)?|[\w.-]+\.(kubeconfig|p12|pfx|ppk|keytab)"
    r"|credentials(\.json)?|application_default_credentials\.json|(service[-_]account|client_secret)[\w.-]*\.json"
    r"|secrets\.(toml|ya?ml|json)|(\.ssh|\.aws|\.azure|\.kube|\.gnupg)/.+|\.docker/config\.json"
    r"|\.dvc/config\.local)$",
    re.I,
)
# Google's service account keys and OAuth clients are downloaded under names that tell nothing.
_KEY_IN_JSON = re.compile(rb'"private_key"\s*:\s*"-----BEGIN|"(client_secret|refresh_token)"\s*:\s*"[^"$<]')
_LARGEST_KEY = 2**16

_Rules = list[tuple[str, GitIgnoreSpec]]
_SECONDS = 20


class _Entry(NamedTuple):
    name: str
    """Relative to the code's folder. A folder's ends with a slash."""
    size: int
    time: int
    is_behind_a_link: bool


def take_snapshot(
    folder: Path, results: Collection[Path], staging: Path, file: SweepFile, *, is_whole: bool = True
) -> Code:
    """Writes the archive under `staging`, named by its content. `results` are folders to pass over.

    Unless it `is_whole`, it has only the files that were made for the sweep.
    """
    sweep, draft = file.sweep, staging / "draft.zip"
    platforms = {block.platform for block in sweep.services if sweep.code_on(block) == str(folder)}
    shipped_apart = [Path(path) for path in sweep.resources.values() if isinstance(path, str)]
    shared = [path.rstrip("/") for path in sweep.shared_paths] if platforms == {"local"} else []
    walk = _Walk(folder, results, files_with_secrets(file), shipped_apart, shared)
    try:
        entries = [entry for entry in walk.entries() if entry.name not in file.made_files] if is_whole else []
        if platforms == {"local"}:
            entries = _without_large_data(entries, walk.left_out)
        _check_size(folder, entries)
        name = f"code/{_write_archive(draft, folder, entries, file.made_files)}.zip"
    except OSError as error:
        raise InputError(
            f"{error.filename} cannot be copied with the code: {error.strerror}. List it in {_IGNORE_FILE}."
        ) from None
    if walk.credentials:
        log.info(
            "These look like credentials, and are left out of the code's snapshot: %s. Local trials still find them. "
            "To ship one, write !%s in %s.",
            *(first_few(walk.credentials, 20), walk.credentials[0], _IGNORE_FILE),
        )
    (staging / "code").mkdir(exist_ok=True)
    draft.replace(staging / name)
    return Code(name, walk.left_out, walk.withheld)


def files_under(folder: Path, name: str, results: Collection[Path]) -> Iterator[tuple[str, int]]:
    """What a snapshot of `folder` would have of its file or subfolder `name`: each file's path from there, and size."""
    walk = _Walk(folder, results, (), (), (), only=name)
    return ((entry.name, entry.size) for entry in walk.entries() if not entry.name.endswith("/"))


def _write_archive(path: Path, folder: Path, entries: list[_Entry], made_files: dict[str, bytes]) -> str:
    """Returns a digest of its content. Files' times are no part of that, since each checkout has other ones."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(path, "w") as archive:
        for entry in entries:
            member = zipfile.ZipInfo(entry.name)
            member.comment = str(entry.time).encode()  # a member's own date is exact only to two seconds
            member.external_attr = (0o755 if os.access(folder / entry.name, os.X_OK) else 0o644) << 16
            digest.update(f"\0{entry.name}\0{member.external_attr} {entry.size}\0".encode())
            if entry.name.endswith("/"):
                archive.writestr(member, b"")
                continue
            with (folder / entry.name).open("rb") as source, archive.open(member, "w") as target:
                while chunk := source.read(2**20):
                    digest.update(chunk)
                    target.write(chunk)
        for name, text in made_files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
            digest.update(f"\0{name}\0{len(text)}\0".encode() + text)
    return digest.hexdigest()[:20]


def _without_large_data(entries: list[_Entry], left_out: list[str]) -> list[_Entry]:
    """Local trials get links to it anyway. Source files are kept, wherever they lie."""
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for entry in (entry for entry in entries if not is_source(entry.name)):
        sizes[_top_of(entry)] += entry.size
        counts[_top_of(entry)] += 1
    large, size, count = set(), 0, 0
    for top in sorted(sizes, key=lambda top: (sizes[top], top)):
        if size + sizes[top] > MOST_COPIED_BYTES or count + counts[top] > MOST_COPIED_FILES:
            large.add(top)
        else:
            size, count = size + sizes[top], count + counts[top]
    left_out[:] = [*(name for name in left_out if name.partition("/")[0] not in large), *sorted(large)]
    return [e for e in entries if _top_of(e) not in large or (is_source(e.name) and not e.is_behind_a_link)]


def _check_size(folder: Path, entries: list[_Entry]) -> None:
    if sum(entry.size for entry in entries) <= MAX_BYTES and len(entries) <= MAX_FILES:
        return
    weights: Counter[str] = Counter()
    for entry in entries:
        weights[_top_of(entry)] += entry.size + MAX_BYTES // MAX_FILES
    ((largest, _),) = weights.most_common(1)
    raise InputError(
        f"{folder} holds more than {MAX_BYTES // 2**30} GB or {MAX_FILES:,} files, the limit for code that is shipped. "
        f"Most of it is {largest!r}: list that in {_IGNORE_FILE}, and have setupCommand fetch it, or put it where "
        f"the machines see it. Or write resources: {{data: {largest}}}, which copies it once to each machine."
    )


def _top_of(entry: _Entry) -> str:
    return entry.name.partition("/")[0]


class _Walk:
    def __init__(
        self,
        root: Path,
        results: Collection[Path],
        with_secrets: Collection[Path],
        shipped_apart: Collection[Path],
        shared: Collection[str],
        only: str | None = None,
    ) -> None:
        self._root, self._shared, self._only = root, shared, only
        self._results, self._with_secrets, self._shipped_apart = (
            set(map(os.path.realpath, paths)) for paths in (results, with_secrets, shipped_apart)
        )
        self._real_root, self._count = os.path.realpath(root), 0
        self.left_out: list[str] = []
        self.withheld: list[str] = []
        self.credentials: list[str] = []

    def entries(self, prefix: str = "", rules: _Rules | None = None, above: Collection[str] = ()) -> Iterator[_Entry]:
        """Links are followed."""
        folder = self._root / prefix
        rules = [*(rules or []), *self._own_rules(folder, prefix)]
        above = {*above, real_folder := os.path.realpath(folder)}
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name + ("/" if entry.is_dir() else "")
            real = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real_folder, entry.name)
            if (
                entry.name == "__pycache__"
                or self._only not in (None, name.partition("/")[0])
                or real in above
                or real in self._results
                or name.rstrip("/") in self._shared
            ):
                continue
            is_ignored = self._is_ignored(name, rules)
            is_credential = is_ignored is not False and entry.is_file() and _is_a_credential(entry, name)
            self.credentials += [name] * (is_credential and not is_ignored)
            if is_secret := is_credential or real in self._with_secrets or holds_a_secret(Path(entry)):
                self.withheld.append(name)
            if is_secret or is_ignored or real in self._shipped_apart or _is_no_code(entry, name):
                self.left_out.append(name.rstrip("/"))
                continue
            self._count += 1
            if self._count > MOST_FILES:
                raise InputError(
                    f"{self._root} holds more than {MOST_FILES:,} files, many of them in {name.partition('/')[0]!r}. "
                    f"List that in {_IGNORE_FILE}, and for local trials also in sharedPaths."
                )
            yield _Entry(
                name,
                0 if entry.is_dir() else entry.stat().st_size,
                entry.stat().st_mtime_ns,
                real != f"{self._real_root}/{name.rstrip('/')}",
            )
            if entry.is_dir():
                yield from self.entries(name, rules, above)

    @staticmethod
    def _own_rules(folder: Path, prefix: str) -> _Rules:
        file = folder / _IGNORE_FILE
        if not file.is_file():
            return []
        try:
            spec = GitIgnoreSpec.from_lines(file.read_text(encoding="utf-8-sig").splitlines())
        except ValueError as error:
            raise InputError(f"{file}: {error}. Write gitignore patterns, saved as UTF-8.") from None
        # Git reads a nested file's patterns from its own folder, and NNI from the root. Both work.
        return [("", spec), (prefix, spec)]

    @staticmethod
    def _is_ignored(name: str, rules: _Rules) -> bool | None:
        """False for what a `!` line asks for, and None for what no line names."""
        verdicts = (spec.check_file(name.removeprefix(base)).include for base, spec in reversed(rules))
        return next((verdict for verdict in verdicts if verdict is not None), None)


def _is_a_credential(entry: os.DirEntry[str], name: str) -> bool:
    """A backup of one is one too."""
    folder, original = name.removesuffix(entry.name), original_name(entry.name)
    names = {original, original.removeprefix(".")} if original != entry.name else {original}  # Vim adds a dot
    if any(_CREDENTIALS.search(folder + each) for each in names):
        return True
    if original.lower().endswith(".json"):
        with suppress(OSError):
            return entry.stat().st_size <= _LARGEST_KEY and bool(_KEY_IN_JSON.search(Path(entry).read_bytes()))
    if not original.lower().endswith((".pem", ".key")):
        return False
    with suppress(OSError), open(entry, "rb") as file:  # it may as well be a certificate, or data
        return b"PRIVATE KEY" in file.read(_LARGEST_KEY)
    return True


def _is_no_code(entry: os.DirEntry[str], name: str) -> bool:
    is_virtualenv = entry.is_dir() and os.path.exists(os.path.join(entry, "pyvenv.cfg"))
    is_special = not entry.is_dir() and not entry.is_file()
    return entry.name == ".git" or is_virtualenv or is_special or not name.isprintable()


def with_commit(code: Code, folder: Path, bundle_version: str | None) -> Code:
    """Airflow may remove `.git` from a DAG bundle's folder, but the version of a git bundle is its commit."""
    if commit := _git(folder, "rev-parse", "HEAD"):
        changes = _git(folder, "status", "--porcelain", "--", ".")
        return replace(code, commit=commit, has_uncommitted_changes=None if changes is None else bool(changes))
    return replace(code, commit=bundle_version) if re.fullmatch(r"[0-9a-f]{40,64}", bundle_version or "") else code


def _git(folder: Path, *arguments: str) -> str | None:
    """None where there is no repository, or no git."""
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
