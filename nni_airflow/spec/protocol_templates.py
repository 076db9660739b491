"""OpenPAI's templates, as its server renders them: Mustache's tags, of which only plain names have an effect."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from nni_airflow.errors import InputError, brief


class _Token(NamedTuple):
    kind: str
    """`text`, `name`, or the sigil of another tag."""
    text: str


def render(template: str, scope: dict[str, Any]) -> str:
    """A name that is unknown or null stays as a tag, in its normal form."""
    sections: list[str] = []
    result = []
    for kind, text in _without_standalone_lines(_tokens(template)):
        if kind in ("#", "^"):
            sections.append(text)
        elif kind == "/":
            if sections[-1:] != [text]:
                raise InputError(f"<%/{text}%> closes a section that is not open. Remove it.")
            sections.pop()
        elif kind in ("text", "name") and not sections:
            result.append(text if kind == "text" else _substitute(text, scope))
    if sections:
        raise InputError(f"the section {brief(sections[-1])} is not closed. Remove it: OpenPAI drops sections.")
    return "".join(result)


def _tokens(template: str) -> Iterator[_Token]:
    opener, closer, position = "<%", "%>", 0
    while (start := template.find(opener, position)) >= 0:
        yield from _text_tokens(template[position:start])
        sigil = re.compile(r"\s*([#^/>{&=!]?)\s*").match(template, start + len(opener))
        assert sigil
        ending = {"{": "}", "=": "="}.get(sigil[1], "")
        end = re.compile(rf"{re.escape(ending)}{r'[ ]*' if ending else ''}{re.escape(closer)}").search(
            template, sigil.end()
        )
        if not end:
            raise InputError(f"the tag {brief(template[start:])} is not closed. End it with {ending}{closer}.")
        content, position = template[sigil.end() : end.start()].strip(), end.end()
        yield _Token(sigil[1] or "name", content)
        if sigil[1] == "=":
            if len(content.split()) < 2:
                raise InputError(f"{brief(content)} is not a pair of delimiters. Write it like <%=[[ ]]=%>.")
            opener, closer = content.split()[:2]
    yield from _text_tokens(template[position:])


def _text_tokens(text: str) -> Iterator[_Token]:
    return (_Token("text", line) for line in re.findall(r"[^\n]*\n|[^\n]+", text))


def _without_standalone_lines(tokens: Iterator[_Token]) -> Iterator[_Token]:
    """A line that has only white space beside tags that print nothing loses that space, and its line break."""
    lines: list[list[_Token]] = [[]]
    for token in tokens:
        lines[-1].append(token)
        if token.kind == "text" and token.text.endswith("\n"):
            lines.append([])
    for line in lines:
        tags = [token for token in line if token.kind != "text"]
        prints = any(kind in ("name", "{", "&") or (kind == "text" and text.strip()) for kind, text in line)
        yield from tags if tags and not prints else line


def _substitute(name: str, scope: dict[str, Any]) -> str:
    name = re.sub(r"\[([0-9]+)\]", r".\1", name)
    value: Any = scope
    for key in name.split(".") if name != "." else ():
        if isinstance(value, list | str):
            value = {"length": len(value), **{str(index): item for index, item in enumerate(value)}}
        value = value.get(key) if isinstance(value, dict) else None
    return f"<% {name} %>" if value is None else as_javascript_text(value)


def as_javascript_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float():
            return _number(value)
        case list():
            return ",".join(map(as_javascript_text, value))
        case dict():
            return "[object Object]"
    return str(value)


def _number(value: float) -> str:
    number = Decimal(value) if abs(value) > 1e308 else Decimal(repr(float(value)))
    if not number:
        return "0"
    return format(number.normalize(), "f" if -7 < number.adjusted() < 21 else "e")
