"""Where the symbolic links of a folder lead, worked out from its listing alone, so that none is ever followed."""

import posixpath
from collections.abc import Callable, Iterator, Mapping

_MOST_HOPS = 40  # as on Linux
_DEEPEST = 3  # folders that link to each other would multiply without end


class Links:
    """`entries` is what a storage lists under `top`. `locate` gives the storage's own name for an absolute path."""

    def __init__(self, top: str, entries: Mapping[str, str | None], locate: Callable[[str], str | None]) -> None:
        self._top, self._entries, self._locate = top, entries, locate

    def end_of(self, link: str) -> str | None:
        """The path that it leads to in the end. None if that is outside `top`, or if there is no end."""
        path, ahead, hops = posixpath.dirname(link), [posixpath.basename(link)], 0
        while ahead:
            step = posixpath.normpath(posixpath.join(path, ahead.pop(0)))
            if (target := self._entries.get(step)) is None:
                path = step
                continue
            if target.startswith("/"):
                path, target = "", self._locate(target)
            if target is None or (hops := hops + 1) > _MOST_HOPS:
                return None
            ahead[:0] = target.split("/")
        return path if _is_within(path, self._top) else None

    def files_behind(self, link: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, str | None]]:
        """Each file that is seen through it, as the rest of its name and its real path. None marks a dead end."""
        end, above = self.end_of(link), (*above, link)
        is_endless = end is None or len(above) > _DEEPEST or any(_is_within(other, end) for other in above)
        found = [] if end is None or is_endless else [path for path in self._entries if _is_within(path, end)]
        if not found:
            yield "", None
        for path in found:
            name = path.removeprefix(end or "")
            if self._entries[path] is None:
                yield name, path
            else:
                yield from ((name + rest, file) for rest, file in self.files_behind(path, above))


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")
