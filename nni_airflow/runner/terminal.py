"""Output as a terminal would leave it: without colour codes, and with each progress bar in its last state."""

import re

_CONTROL = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()]?.?|[\r\n\x07]|\x08+)")
_UP = re.compile(r"\x1b\[(\d{0,4})[AF]")


def as_shown(output: str) -> str:
    """Unlike on a terminal, text at the start of a line replaces all of that line, so that no two are mixed."""
    lines, row, is_at_start = [""], 0, True
    for index, piece in enumerate(_CONTROL.split(output)):
        if index % 2 == 0:
            if piece:
                lines[row], is_at_start = piece if is_at_start else lines[row] + piece, False
        elif piece == "\n":
            row, is_at_start = row + 1, True
            lines += [""] * (row == len(lines))
        elif piece in ("\r", "\x1b[G", "\x1b[0G", "\x1b[1G"):
            is_at_start = True
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif piece[0] == "\b":
            lines[row] = lines[row][: -len(piece)]
        elif up := _UP.fullmatch(piece):
            row, is_at_start = max(row - int(up[1] or 1), 0), True
    return "\n".join(lines)
