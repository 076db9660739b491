"""An audit hook that keeps Python from writing through the links that the runner's `layout.py` makes."""

from __future__ import annotations

import errno
import os

_MARK = f"{os.sep}.{os.sep}"
_MOST_LINKS = 40


def guard(event: str, arguments: tuple[object, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if isinstance(flags, int) and flags & (os.O_WRONLY | os.O_RDWR) and (link := _marked_link(path)):
            if not flags & os.O_TRUNC:
                raise _refusal(link)
            os.unlink(link)  # nothing of the old content is wanted, so the trial simply gets a file of its own
            open(link, "xb").close()
    elif event == "os.truncate" and (link := _marked_link(arguments[0])):
        raise _refusal(link)


def _marked_link(path: object) -> str | None:
    """Also behind links that the trial has made itself."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    link = os.fsdecode(path)
    for _ in range(_MOST_LINKS):
        if not os.path.islink(link):
            break
        if os.path.isabs(target := os.readlink(link)) and _MARK in target:
            return link
        link = os.path.join(os.path.dirname(link), target)
    return None


def _refusal(link: str) -> OSError:
    return PermissionError(
        errno.EACCES,
        "This file is linked and not copied, so a trial cannot change it in place. Open it only for reading, or work "
        "on a copy. If all trials are meant to change it, list it in sharedPaths",
        link,
    )
