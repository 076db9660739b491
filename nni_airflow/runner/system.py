"""All that differs between operating systems, under one set of names."""

import sys

if sys.platform == "win32":
    from .windows import LOCK_FOLDER, ProcessTree, guard, hand_off, kill_owned, owned_by, try_lock, unlock
    from .windows_shell import check, compose
else:
    from .posix import LOCK_FOLDER, ProcessTree, guard, hand_off, kill_owned, owned_by, try_lock, unlock
    from .shell import check, compose

__all__ = [
    "LOCK_FOLDER",
    "ProcessTree",
    "check",
    "compose",
    "guard",
    "hand_off",
    "kill_owned",
    "owned_by",
    "try_lock",
    "unlock",
]
