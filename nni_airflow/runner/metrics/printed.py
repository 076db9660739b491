"""Metrics in a trial's printed lines, as `objective.pattern` finds them. A doubtful number fails the trial."""

from __future__ import annotations

import math
import re
from collections import deque
from typing import Any, Callable, Iterator, Mapping, Optional, Tuple, Union

from .reports import UnfairError

LONGEST_LINE = 2**20
_OVERLAP, _SHOWN, _MOST_NUMBERS = 2**10, 300, 100

_STYLE = re.compile(r"\x1b\[[\d;:?]*[mKhl]")  # colours, and other codes that leave the cursor where it is
_REDRAW = re.compile(r"\x08+|\x1b\[[\d;]*[A-Za-z]")
# tqdm ends no line, so whatever is printed next follows its closing bracket.
_END_OF_BAR = re.compile(r"\[[\d:]+(?:<[\d:?]+)?, +[\d.?]+ ?\w*/\w+(?:, [^\[\]\r\n]*)?\](?=[^\r\n])")

_SIGN, _EXPONENT = r"(?:(?<![\w-])[-\u2212])?", r"(?:[eE][-+]?\d+)?"
_DIGITS = r"\d+(?:\.\d+|\.(?=[eE][-+]?\d))?|(?<![\w.])\.\d+"
_WITH_COMMAS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+,\d+(?!\.?\d)"
_NUMBER = re.compile(f"{_SIGN}(?:{_WITH_COMMAS}|{_DIGITS}){_EXPONENT}")
_NUMBER_IN_A_LIST = re.compile(f"{_SIGN}(?:{_DIGITS}){_EXPONENT}")
_NOT_FINITE = re.compile(r"((?:(?<!\w)[-+])?\b(?:nan|inf(?:inity)?))(?:\.0)?\b", re.I)  # Lightning prints nan.0
_PADDING = re.compile(r"(?<=\S)[ \xa0]+(?=[-+]?(?:\.?\d|(?:nan|inf)\b))", re.I)
_OPENING = "'\" \t"
_START_OF_A_NAME = re.compile(r"[^\W\d][\w/-]*\Z")
_PUNCTUATION = ".,;:!)]}|'\" \t"
# To learn whether a text stands in the number's place, it is replaced by a number in each form until one matches.
_FORMS = ["0.0", "0", *(f"0.{'0' * n}" for n in range(2, 9)), *(f"0.{'0' * n}e-00" for n in range(1, 7)), "00.00"]
_WHOLE_NUMBER = r"Write the pattern's group as (\S+), and print the number without commas"

_Reading = Tuple[Union[float, str], Optional[Union[float, str]], int]  # the metric, the step, and where they stand


class _DoubtError(Exception):
    """Its arguments are what is wrong with the line, the fix, and where in the line to look."""


class _Pattern:
    def __init__(self, source: str) -> None:
        self.regex = re.compile(source)
        self._step = self.regex.groupindex.get("step")
        self._group = next((index for index in range(1, self.regex.groups + 1) if index != self._step), 0)
        literals = re.sub(r"\\.|\[[^\]]*\]|\(\?(?:P<\w+>|[a-zA-Z]+)", " ", source)
        self._labels = re.findall(r"[^\W\d]\w*", literals.lower())
        self._name_start: str | None = None
        self._skips_text = bool(re.search(r"(?<!\\)\.[*+]|\\D[*+]|\[\^", source))

    def read(self, line: str) -> tuple[float | str, float | str | None] | None:
        """The metric and the step, if the line has them."""
        readings = self._readings(line)
        if not readings and self._could_be_meant(line):
            self._check_for_a_missed_number(line)
            readings = self._behind_padding(line)
        for value, step, position in readings[1:]:
            if (value, step) != readings[0][:2]:
                fix = r"Make the pattern match only one, by adding the text before it, or \b for the start of a word"
                raise _DoubtError("has two different matches", fix, position)
        if readings:
            self._check_is_the_same_name(line, readings[0][2])
        return readings[0][:2] if readings else None

    def _could_be_meant(self, line: str) -> bool:
        if not self._labels:
            return bool(_NUMBER.fullmatch(line.strip())) and not line.strip().isdigit()
        lower = line.lower()
        return any(label in lower for label in self._labels)

    def _check_is_the_same_name(self, line: str, position: int) -> None:
        """`acc=` is in both `val_acc=` and `train_acc=`, and whichever came last would be the result."""
        if not line[position : position + 1].isalpha():
            return
        before = _START_OF_A_NAME.search(line, max(position - 100, 0), position)
        start = before[0] if before else ""
        if self._name_start not in (None, start):
            fix = r"Put the whole name into the pattern, after \b; or \w* before it, if all such lines are meant"
            raise _DoubtError("matches within another name than on an earlier line", fix, position)
        self._name_start = start

    def _readings(self, line: str) -> list[_Reading]:
        lower = line.lower()
        readings = self._with_divergence(line) if "nan" in lower or "inf" in lower else []
        return readings or [self._reading(match) for match in self._matches(line)]

    def _matches(self, line: str) -> Iterator[re.Match[str]]:
        return (match for match in self.regex.finditer(line) if match[0])

    def _reading(self, match: re.Match[str]) -> _Reading:
        return self._value(match, self._group), self._value(match, self._step) if self._step else None, match.start()

    def _value(self, match: re.Match[str], group: int) -> float | str:
        text = (match[group] or "").rstrip(_PUNCTUATION)
        self._check_is_whole(match, match.start(group), match.start(group) + len(text))
        try:
            number = float(text.lstrip(_OPENING))
        except ValueError:
            return match[group] or ""
        return number if math.isfinite(number) else str(number)

    def _check_is_whole(self, match: re.Match[str], start: int, end: int) -> None:
        line, source = match.string, self.regex.pattern
        # A pattern may itself say that a comma or a hyphen beside its group is no part of the number.
        neighbours = line[max(start - 1, match.start()) : start] + line[end : min(end + 1, match.end())]
        numbers = _NUMBER_IN_A_LIST if "," in neighbours and "," in source else _NUMBER
        has_hyphen = start > match.start() and "-(" in source
        for number in numbers.finditer(line, line.rfind(" ", 0, start) + 1, end + 100) if end > start else ():
            first = number.start() + (has_hyphen and number[0][0] == "-")
            if first < start < number.end() or first < end < number.end():
                raise _DoubtError("matches only a part of a number", _WHOLE_NUMBER, start)

    def _with_divergence(self, line: str) -> list[_Reading]:
        """The readings of a line with nan or inf in it, which the pattern need not be able to match."""
        words = list(_NOT_FINITE.finditer(line))
        for form in _FORMS if words else ():
            places, shift = {}, 0
            for word in words:
                places[word.start() + shift] = str(float(word[1]))
                shift += len(form) - len(word[0])
            readings = []
            for match in self._matches(_NOT_FINITE.sub(form, line)):
                text = (match[self._group] or "").lstrip(_OPENING)
                end = match.end(self._group)
                start = end - len(text)
                if any(start <= place < end for place in places) and text.rstrip(_PUNCTUATION) != form:
                    break
                value, step, position = self._reading(match)
                readings.append((places.get(start, value), step, position))
            else:
                if readings:
                    return readings
        return []

    def _check_for_a_missed_number(self, line: str) -> None:
        """If `loss=-0.5` were passed over, an earlier line would be the result."""
        for number, _ in zip(_NUMBER.finditer(line), range(_MOST_NUMBERS)):
            is_in_a_name = line[number.start() - 1 : number.start()].isalpha()
            if is_in_a_name or (self._skips_text and number[0].isdigit()):  # such a pattern would reach any count
                continue
            for form in ("0.0", "0", "0.0000"):
                match = self.regex.search(line[: number.start()] + form + line[number.end() :])
                if match and match.span(self._group) == (number.start(), number.start() + len(form)):
                    raise _DoubtError("does not match the number in its place", _WHOLE_NUMBER, number.start())

    def _behind_padding(self, line: str) -> list[_Reading]:
        """A format like %6.4f pads only its shorter values, nan among them, so such a line must not be passed over."""
        unpadded = _PADDING.sub(" ", line)
        if unpadded != line and (readings := self._readings(unpadded)):
            return readings
        for space, _ in zip(_PADDING.finditer(unpadded), range(_MOST_NUMBERS)):
            before, after = unpadded[: space.start()], unpadded[space.end() :]
            if before[-1] in "=:" and (readings := self._readings(before + after)):
                if before[-1] == ":" and not _NOT_FINITE.match(after):  # that space may as well mark another line
                    fix = r"Write \s* after the colon, or add the text that sets the metric's lines apart"
                    raise _DoubtError("does not match the space before the number", fix, space.start())
                return readings
        return []


class PrintedMetrics:
    """One thread feeds it output; another takes the matches."""

    def __init__(self, patterns: Mapping[str, str], mask: Callable[[str], str]) -> None:
        self._patterns = {metric: _Pattern(pattern) for metric, pattern in patterns.items()}
        self._mask = mask
        self._matches: deque[dict[str, Any]] = deque()
        self._pending = bytearray()
        self._is_overlong = False
        self._problem = ""
        self.latest: dict[str, Any] = {}
        self.of_latest_step: list[dict[str, Any]] = []

    def feed(self, chunk: bytes) -> None:
        if not self._patterns or self._problem:
            return
        if cut := max(map(chunk.rfind, (b"\n", b"\r", b"\b"))) + 1:
            lines, self._pending = self._pending + chunk[:cut], bytearray()
            self._read_lines(lines.decode(errors="replace"))
        self._pending += chunk[cut:]
        if len(self._pending) > LONGEST_LINE:
            self._is_overlong = True
            self._read_lines(self._pending.decode(errors="replace"))
            self._is_overlong = True
            del self._pending[:-_OVERLAP]

    def close(self) -> None:
        self.feed(b"\n")

    def take(self) -> list[dict[str, Any]]:
        if self._problem and not self._matches:
            raise UnfairError(self._problem)
        return [self._matches.popleft() for _ in range(min(len(self._matches), 1000))]

    def _read_lines(self, text: str) -> None:
        for line in _END_OF_BAR.sub("\\g<0>\n", _REDRAW.sub("\n", _STYLE.sub("", text))).splitlines():
            found: dict[str, Any] = {}
            for metric, pattern in self._patterns.items():
                try:
                    found.update(self._read(metric, pattern, line))
                except _DoubtError as doubt:
                    self._problem = self._describe(pattern, line, *doubt.args)
                    return
            self._is_overlong = False
            if found:
                if "step" in found:
                    if found["step"] != self.latest.get("step"):
                        self.of_latest_step = []
                    self.of_latest_step.append(found)
                self.latest.update(found)
                self._matches.append(found)

    def _read(self, metric: str, pattern: _Pattern, line: str) -> dict[str, Any]:
        if self._is_overlong:
            if match := pattern.regex.search(line):
                fault = f"matches, but that is over {LONGEST_LINE:,} bytes long"
                raise _DoubtError(fault, "Print the metric on a line of its own", match.start())
            return {}
        values = zip((metric, "step"), pattern.read(line) or ())
        return {name: self._mask(v)[:100] if isinstance(v, str) else v for name, v in values if v is not None}

    def _describe(self, pattern: _Pattern, line: str, fault: str, fix: str, position: int) -> str:
        shown = self._mask(line).strip()  # before it is cut, or a part of a secret would show
        if len(shown) > _SHOWN:
            start = max(len(self._mask(line[:position])) - _SHOWN // 2, 0)
            shown = f"...{shown[start : start + _SHOWN]}..."
        return f"printed a line in which objective.pattern '{pattern.regex.pattern}' {fault}: \"{shown}\". {fix}"
