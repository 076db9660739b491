"""All that differs between operating systems, under one set of names."""

import sys

if sys.platform == "win32":
    from .windows import (
        LOCK_FOLDER,
        ProcessTree,
        describe_exit,
        guard,
        hand_off,
        kill_owned,
        on_sigterm,
        owned_by,
        try_lock,
        unlock,
        widen_pipe,
    )
    from .windows_shell import Script, check, command_line, compose, plain_words
else:
    from .posix import (
        LOCK_FOLDER,
        ProcessTree,
        describe_exit,
        guard,
        hand_off,
        kill_owned,
        on_sigterm,
        owned_by,
        try_lock,
        unlock,
        widen_pipe,
    )
    from .shell import Script, check, command_line, compose, plain_words

__all__ = [
    "LOCK_FOLDER",
    "ProcessTree",
    "Script",
    "check",
    "command_line",
    "compose",
    "describe_exit",
    "guard",
    "hand_off",
    "kill_owned",
    "on_sigterm",
    "owned_by",
    "plain_words",
    "try_lock",
    "unlock",
    "widen_pipe",
]
