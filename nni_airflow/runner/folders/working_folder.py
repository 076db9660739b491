"""A trial's own copy of the code, and of the files that it is given. After the trial, it is made ready for the next."""

from __future__ import annotations

import json
import os
import shutil
import stat
from pathlib import Path
from typing import Collection, Iterable

from ..files import read_if_present
from ..signing import Signer
from .layout import FOLDER, LINK_MARK, Layout, Listing, listing_of, remove, stamp_of
from .shared_places import OUTSIDE, SharedPlaces
from .written_files import WrittenFiles, copy_changes

NOTE_SUFFIX = ".in-use"
_NOTE_BYTES = 4096


class Copy:
    """A layout in one folder."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self.layout, self.folder = layout, str(folder)
        folder.mkdir(parents=True)
        layout.fill(self.folder)
        self.fresh = self.listing()

    def listing(self) -> Listing:
        found = listing_of(self.folder, self.layout.plain_links if os.name == "nt" else self.layout.shared)
        for name in found.keys() & self.layout.secret:
            if os.path.isfile(path := os.path.join(self.folder, name)):  # a change is behind its link
                found[name] = stamp_of(os.stat(path))
        return found

    def reset(self, current: Listing) -> None:
        """Only what differs is touched, so an unchanged folder costs nothing more than its listing."""
        if current == self.fresh:
            return
        differing = {name for name in (*current, *self.fresh) if current.get(name) != self.fresh.get(name)}
        for name in sorted(differing & current.keys()):  # any other may now lie behind a link
            remove(os.path.join(self.folder, name))
        for name in differing:
            if name.endswith(".py"):  # its bytecode could pass for that of the next trial's file
                remove(os.path.join(self.folder, os.path.dirname(name), "__pycache__"))
        if restored := differing & self.fresh.keys():
            self.layout.fill(self.folder, restored)
            self.fresh = self.listing()


class WorkingFolder:
    def __init__(self, layout: Layout, path: Path, top: Path, signer: Signer | None = None) -> None:
        """`top` holds all that is removed with the environment."""
        self._signer = signer
        self.path, self._top, self._name = path, top, path.relative_to(top).parts[0]
        self.shared: list[SharedPlaces] = []
        self.last_use: object = None
        self._code = Copy(layout, path)
        self._inputs: dict[Path, Copy] = {}
        self._inputs_in_use: set[Path] = set()
        self._inputs_made = 0
        self._of_upstream: list[Layout] = []
        self._before = self._code.fresh
        self._note = os.open(top / f"{self._name}{NOTE_SUFFIX}", os.O_WRONLY | os.O_CREAT, 0o666)
        self._output, self._rank, self._is_rerun = Path(), 0, False
        self._phase_began: tuple[Listing, Listing]
        self._phase_ended: tuple[Listing, Listing]

    @property
    def has_large_files(self) -> bool:
        return any(layout.has_large_files for layout in self._layouts_in_use())

    def begin(self, output: Path, rank: int, upstream: Iterable[Path], *, is_rerun: bool) -> None:
        """Puts in what its `upstream` trials wrote in their working folders, and then what its last attempt did."""
        self._output, self._rank, self._is_rerun, self._before = output, rank, is_rerun, self._code.fresh
        for places in self.shared:
            places.prepare()
        self._of_upstream = [
            WrittenFiles(path, signer=self._signer).restore(str(self.path), links_large_files=True) for path in upstream
        ]
        if self._of_upstream:
            self._before = self._code.listing()
        if is_rerun:
            WrittenFiles(output, rank, signer=self._signer).restore(str(self.path))
        self._phase_began = self._phase_ended = self._before, {}
        self._write_note([str(output), rank, str(self.path), self._code.layout.source])

    def own_copy(self, original: Path) -> Path:
        """Of a resource, or of an upstream trial's output. What the trial changes in it is thrown away."""
        if original not in self._inputs:
            self._inputs_made += 1
            folder = self._top / ".inputs" / f"{self._name}-{self._inputs_made}"
            self._inputs[original] = Copy(Layout(str(original.parent), [original.name]), folder)
        self._inputs_in_use.add(original)
        return Path(self._inputs[original].folder, original.name)

    def altered(self) -> list[str]:
        """The linked files that have been changed in place."""
        return [name for layout in self._layouts_in_use() for name in layout.altered()]

    def publish(self, output: Path) -> list[str]:
        """Moves to the shared places what is meant for them. Returns what had to go into `output` instead."""
        return [name for places in self.shared for name in places.publish(str(output / OUTSIDE))]

    def keep_phase(self, target: Path) -> bool:
        """Copies what one trial of a process that runs several has written. Returns whether any was written here."""
        self._phase_ended = here, in_output = self._code.listing(), listing_of(str(self._output))
        remove(str(target))
        target.mkdir(parents=True)
        copy_changes(self._output, self._phase_began[1], in_output, target)
        written = WrittenFiles(target, secret=self._code.layout.secret, signer=self._signer)
        has_written = written.keep(str(self.path), self._phase_began[0], here, leaves_them=True)
        written.mend_links(str(self.path), str(self._top))
        return has_written

    def begin_phase(self) -> None:
        self._phase_began = self._phase_ended

    def end(self, *, keeps: bool = True) -> WrittenFiles | None:
        """Moves what the trial has written into its output, and returns that if there was any."""
        after, written = (
            self._code.listing(),
            WrittenFiles(self._output, self._rank, self._code.layout.secret, self._signer),
        )
        keeps = keeps and bool(after != self._before or self._is_rerun or self._inputs_in_use)
        kept = written if keeps and written.keep(str(self.path), self._before, after) else None
        self._write_note(None)  # at once, since `recover_files` would take the moved files for an earlier attempt's
        if keeps:
            written.mend_links(str(self.path), str(self._top))
        self._code.reset(after)
        for original, copy in list(self._inputs.items()):
            if original in self._inputs_in_use:
                copy.reset(copy.listing())
            else:
                shutil.rmtree(self._inputs.pop(original).folder, ignore_errors=True)
        self._inputs_in_use.clear()
        return kept

    def _layouts_in_use(self) -> list[Layout]:
        return [self._code.layout, *self._of_upstream, *(self._inputs[path].layout for path in self._inputs_in_use)]

    def _write_note(self, content: object) -> None:
        """It lets `recover_files` find a trial's files after its runner has been killed."""
        os.lseek(self._note, 0, os.SEEK_SET)
        os.write(self._note, json.dumps(content).encode().ljust(_NOTE_BYTES))


def recover_files(
    notes: Iterable[Path], secret: Collection[str], only: Path | None = None, signer: Signer | None = None
) -> None:
    """Keeps what trials had written in the working folders of runners that have died; or `only` for that output."""
    for note in notes:
        content = json.loads(read_if_present(note).strip(b" \0") or "null")
        if not content or (only and content[0] != str(only)):
            continue
        output, rank, folder, template = content
        after, original = listing_of(folder), listing_of(template)
        before = {name: stamp for name, stamp in after.items() if _is_as_given(name, stamp, original, folder)}
        written = WrittenFiles(Path(output), rank, secret, signer)
        written.keep(folder, before, after)
        note.write_bytes(b"")
        written.mend_links(folder, str(note.parent))


def _is_as_given(name: str, stamp: tuple[int, ...], original: Listing, folder: str) -> bool:
    if name not in original:
        return False
    if not stat.S_ISLNK(stamp[0]):
        return stamp[1:3] == original[name][1:3]
    is_a_link_there = stat.S_ISLNK(original[name][0]) or original[name] == FOLDER
    return is_a_link_there or LINK_MARK in os.readlink(os.path.join(folder, name))
