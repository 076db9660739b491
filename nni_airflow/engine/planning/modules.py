"""Finds what a function from a DAG file needs of the user's code: the modules that it imports, and their data."""

import ast
import importlib.util
import logging
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path

from packaging.utils import canonicalize_name

from nni_airflow.config.loading import SweepFile
from nni_airflow.engine.planning.mentions import quoted_in
from nni_airflow.engine.planning.snapshot import files_under
from nni_airflow.engine.reading.wording import first_few
from nni_airflow.errors import InputError

log = logging.getLogger(__name__)

MAX_DATA_BYTES = 2**26
_NEVER_SHIPPED = {"airflow", "nni", "nni_airflow", *sys.stdlib_module_names}
_INSTALLED = re.compile(r"(site|dist)-packages")


def with_imported_modules(file: SweepFile, results: Collection[Path]) -> SweepFile:
    """Adds them to its `made_files`. A sweep file has its whole folder shipped, and stays as it is."""
    if file.path.suffix != ".py" or not file.sweep.trial_function:
        return file
    shipment = _Shipment(file, results)
    shipment.add_own_package(file.sweep.trial_function.partition(":")[0].partition(".")[0], file.sweep.requirements)
    for source in file.made_files.values():
        shipment.follow(source, file.path.parent)
    if shipment.too_large:
        log.warning(
            "These are not shipped with the function, since its data may take only %d MB: %s. Use resources for them.",
            *(MAX_DATA_BYTES // 2**20, first_few(shipment.too_large)),
        )
    return replace(file, made_files=dict(sorted(shipment.files.items())) | file.made_files)


class _Shipment:
    def __init__(self, file: SweepFile, results: Collection[Path]) -> None:
        self._dag_file, self._results = file.path, results
        self._seen: set[object] = set(_NEVER_SHIPPED)
        self._room = MAX_DATA_BYTES
        self.files: dict[str, bytes] = {}
        self.too_large: list[str] = []

    def follow(self, source: bytes, folder: Path | None) -> None:
        """Adds what it imports, and the files in `folder` that it names."""
        for name in _imported_by(source):
            self.add_package(name, even_if_installed=False)
        named = {text.removeprefix("./").partition("/")[0] for text in quoted_in(source.decode(errors="replace"))}
        for name in sorted(named) if folder else ():
            if folder and name.strip(". ") and not name.endswith(".py") and (folder / name).exists():
                self._add(folder / name, is_code=False)

    def add_own_package(self, name: str, requirements: list[str]) -> None:
        """The function's package is shipped even if it is installed, unless the requirements name it."""
        spec = self._find(name)
        is_installed = spec and _INSTALLED.search(str(spec.origin or spec.submodule_search_locations))
        projects = metadata.packages_distributions().get(name, []) if is_installed else []
        required = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in requirements}
        if required.isdisjoint(map(canonicalize_name, projects)):
            self.add_package(name, even_if_installed=True)
            for project in (
                projects if any(path.partition("/")[0].removesuffix(".py") == name for path in self.files) else ()
            ):
                # Many a package looks its own version up as it is imported.
                about = f"Metadata-Version: 2.1\nName: {project}\nVersion: {metadata.version(project)}\n"
                self.files[f"{canonicalize_name(project).replace('-', '_')}.dist-info/METADATA"] = about.encode()

    def add_package(self, name: str, *, even_if_installed: bool) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        spec = self._find(name)
        places = spec and (spec.submodule_search_locations or [spec.origin or ""])
        for path in (Path(place) for place in places or () if place):
            if path == self._dag_file:
                raise InputError("its function imports this DAG file. Move what it needs into a module.")
            if path.exists() and (even_if_installed or not _INSTALLED.search(str(path))):
                self._add(path, is_code=True)

    def _find(self, name: str) -> ModuleSpec | None:
        """As in Airflow, an installed package wins over one beside the DAG file."""
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(name):
                return spec
        return PathFinder.find_spec(name, [str(self._dag_file.parent)])

    def _add(self, path: Path, *, is_code: bool) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        sizes = {
            name: size
            for name, size in files_under(path.parent, path.name, self._results)
            if path.parent / name != self._dag_file
        }
        if any(name.endswith(tuple(EXTENSION_SUFFIXES)) for name in sizes):  # it is built for one system and Python
            return
        sources = [name for name in sizes if is_code and name.endswith(".py")]
        # All of its data or none, since a part could give other results without an error.
        if fits := (size := sum(sizes.values()) - sum(map(sizes.__getitem__, sources))) <= self._room:
            self._room -= size
        else:
            self.too_large.append(f"the data in {path.name}" if path.is_dir() else path.name)
        try:
            self.files |= {name: (path.parent / name).read_bytes() for name in (sizes if fits else sources)}
        except OSError as error:
            raise InputError(f"{error.filename} cannot be shipped: {error.strerror}. List it in .nniignore.") from None
        for name in sources:
            self.follow(self.files[name], None if _INSTALLED.search(str(path)) else path.parent)


def _imported_by(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # the runner's check will show it
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
