"""Finds the commands in a shell script, and how they are joined. It runs nothing and expands nothing."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Iterator

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_WORD_END = r"(?![^ \t\n;&|<>()])"
_END_OF_LIST = re.compile(rf"\Z|\)|;[;&]|(?:then|elif|else|fi|do|done|esac|\}}){_WORD_END}")
_REDIRECTION = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-?|[<>]&|>\||<>|>>|[<>](?!\())|&>>?")
_FUNCTION = re.compile(r"function[ \t]+([\w.:-]+)(?:[ \t]*\([ \t]*\))?|([\w.:-]+)[ \t]*\([ \t]*\)")
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
_ORDINARY = re.compile(r"[^ \t\n;&|<>()]")


class UnreadableError(ValueError):
    """The message is the text at which reading stopped."""


@dataclass(eq=False)
class SyntaxNode:
    kind: str
    """`simple`, `pipeline`, `chain` (of && and ||), `list`, `function`, `subshell`, `loop`, or `group` for the rest."""
    start: int
    end: int = 0
    parts: list[SyntaxNode] = field(default_factory=list)
    """The commands that it joins, or its bodies."""
    joints: list[str] = field(default_factory=list)
    """The operator after each part."""
    conditions: list[SyntaxNode] = field(default_factory=list)
    substitutions: list[SyntaxNode] = field(default_factory=list)
    """The lists in its words and here-documents. Each has the text that opens it as its only word."""
    words: list[str] = field(default_factory=list)
    """As written, without assignments and redirections."""
    redirections: list[str] = field(default_factory=list)
    """Their operators."""

    @property
    def name(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    def walk(self) -> Iterator[SyntaxNode]:
        yield self
        for child in (*self.conditions, *self.parts, *self.substitutions):
            yield from child.walk()


def parse(text: str) -> SyntaxNode:
    return _Parser(text, 0).whole()


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self._text, self._at = text, position
        self._documents: list[
            tuple[SyntaxNode, str, bool]
        ] = []  # their bodies begin after the line that announces them

    def whole(self) -> SyntaxNode:
        script = self._list()
        self._expect(r"\Z")
        return script

    def _list(self) -> SyntaxNode:
        self._skip_lines()
        node = SyntaxNode("list", self._at, self._at)
        while not _END_OF_LIST.match(self._text, self._at):
            node.parts.append(self._chain())
            node.joints.append(self._take(r"&|;(?![;&])"))
            node.end = self._at if node.joints[-1] else node.parts[-1].end
            self._skip_lines()
        return node

    def _chain(self) -> SyntaxNode:
        parts, joints = [self._pipeline()], []
        while joint := self._take(r"&&|\|\|"):
            self._skip_lines()
            joints.append(joint)
            parts.append(self._pipeline())
        return SyntaxNode("chain", parts[0].start, parts[-1].end, parts, [*joints, ""]) if joints else parts[0]

    def _pipeline(self) -> SyntaxNode:
        self._take("")
        start = self._at
        self._take(r"time(?: -p)?(?=\s+(?:[({!]|(?:for|while|until|if|case)\s))")
        if self._take(f"!{_WORD_END}"):
            negated = self._pipeline()
            return SyntaxNode("group", start, negated.end, conditions=[negated], words=["!"])
        parts, joints = [self._command()], []
        while joint := self._take(r"\|(?!\|)&?"):
            self._skip_lines()
            joints.append(joint)
            parts.append(self._command())
        if not joints and parts[0].start == start:
            return parts[0]
        return SyntaxNode("pipeline", start, parts[-1].end, parts, [*joints, ""])

    def _command(self) -> SyntaxNode:
        self._take("")
        node = SyntaxNode("group", self._at)
        if function := _FUNCTION.match(self._text, self._at):
            self._at = function.end()
            self._skip_lines()
            body = self._command()
            return SyntaxNode("function", node.start, body.end, [body], words=[function[1] or function[2]])
        if not self._compound(node):
            node.kind = "simple"
        node.end = self._at
        while self._redirection(node) or (node.kind == "simple" and self._argument(node)):
            node.end = self._at
        if node.end == node.start:
            raise self._error()
        return node

    def _compound(self, node: SyntaxNode) -> bool:
        if self._arithmetic(node):
            node.words = ["(("]
            return True
        opener = self._take(rf"\(|(?:\{{|\[\[|if|while|until|for|select|case){_WORD_END}")
        if opener in ("(", "{"):
            node.kind, node.parts = "subshell" if opener == "(" else "group", [self._list()]
            self._expect(r"\)" if opener == "(" else r"\}")
        elif opener == "[[":
            node.words = [opener]
            while not self._take(rf"\]\]{_WORD_END}"):
                if not self._take(r"[&|<>()\n]") and not self._word(node):
                    raise self._error()
        elif opener == "if":
            self._branches(node)
        elif opener == "case":
            self._cases(node)
        elif opener:
            self._loop(node, has_condition=opener in ("while", "until"))
        return bool(opener)

    def _branches(self, node: SyntaxNode) -> None:
        keyword = "elif"
        while keyword != "fi":
            if keyword == "elif":
                node.conditions.append(self._list())
                self._expect("then")
            node.parts.append(self._list())
            keyword = self._expect("elif|else|fi")

    def _cases(self, node: SyntaxNode) -> None:
        self._word(node)
        self._skip_lines()
        self._expect("in")
        self._skip_lines()
        while not self._take(f"esac{_WORD_END}"):
            self._take(r"\(")
            while self._word(node) and self._take(r"\|"):
                pass
            self._expect(r"\)")
            node.parts.append(self._list())
            self._take(";;&|;;|;&")
            self._skip_lines()

    def _loop(self, node: SyntaxNode, *, has_condition: bool) -> None:
        node.kind = "loop"
        if has_condition:
            node.conditions.append(self._list())
        else:
            if not self._arithmetic(node):
                self._word(node)
                self._skip_lines()
                if self._take(f"in{_WORD_END}"):
                    while self._word(node):
                        pass
            self._take(";")
            self._skip_lines()
        opener = self._expect(r"do|\{")
        node.parts.append(self._list())
        self._expect("done" if opener == "do" else r"\}")

    def _arithmetic(self, node: SyntaxNode) -> bool:
        """`((a); b)` starts in the same way, and is a subshell in another."""
        self._take("")
        start, count = self._at, len(node.substitutions)
        if self._take(r"\(\("):
            self._until(")", node)
            if self._text.startswith(")", self._at):
                self._at += 1
                return True
        self._at = start
        del node.substitutions[count:]
        return False

    def _redirection(self, node: SyntaxNode) -> bool:
        if not (operator := self._take(_REDIRECTION.pattern)):
            return False
        target = self._word(node)
        node.redirections.append(operator)
        if re.fullmatch(r"\d*<<-?", operator):
            delimiter = re.sub(r"""['"\\]""", "", target)
            last_line = ("^\t*" if operator.endswith("-") else "^") + re.escape(delimiter) + r"$\n?|\Z"
            self._documents.append((node, last_line, delimiter == target))
        return True

    def _argument(self, node: SyntaxNode) -> bool:
        word = self._word(node)
        if word and (node.words or not _ASSIGNMENT.match(word)):
            node.words.append(word)
        return bool(word)

    def _word(self, node: SyntaxNode) -> str:
        self._take("")
        start = self._at
        while True:
            if self._text.startswith(("<(", ">("), self._at):
                self._substitution(node)
            elif self._at > start and re.fullmatch(r"[=?*+@!]\(", self._text[self._at - 1 : self._at + 1]):
                self._array_or_glob(node)
            elif _ORDINARY.match(self._text, self._at):
                self._step(node, is_quoted=False)
            else:
                return self._text[start : self._at]

    def _array_or_glob(self, node: SyntaxNode) -> None:
        self._at += 1
        while not self._take(r"\)"):
            if not self._take(r"[|\n]") and not self._word(node):
                raise self._error()

    def _step(self, node: SyntaxNode, *, is_quoted: bool) -> None:
        """Passes one character, or all of the quotation or the expansion that it opens."""
        pair = self._text[self._at : self._at + 2]
        if pair[0] == "\\" or pair == "$$":
            self._at += len(pair)
        elif pair == "$(":
            self._at += 1
            if not self._arithmetic(node):
                self._at -= 1
                self._substitution(node)
        elif pair == "${":
            self._at += 2
            self._until("}", node)
        elif pair[0] == "`":
            start = self._at + 1
            if "\\`" not in self._expect(r"`(?:[^`\\]|\\.)*`"):
                node.substitutions.append(_Parser(self._text[: self._at - 1], start).whole())
                node.substitutions[-1].words = ["`"]
        elif not is_quoted and (pair[0] == "'" or pair == "$'"):
            self._expect(r"'[^']*'|\$'(?:[^'\\]|\\.)*'")
        elif not is_quoted and pair[0] == '"':
            self._at += 1
            self._until('"', node, is_quoted=True)
        else:
            self._at += 1

    def _until(self, closer: str, node: SyntaxNode, *, is_quoted: bool = False) -> None:
        while (character := self._text[self._at : self._at + 1]) != closer:
            if not character:
                raise self._error()
            if closer + character == ")(":
                self._at += 1
                self._until(")", node)
            else:
                self._step(node, is_quoted=is_quoted)
        self._at += 1

    def _substitution(self, node: SyntaxNode) -> None:
        opener = self._expect(r".\(")
        outer, self._documents = self._documents, []
        node.substitutions.append(self._list())
        node.substitutions[-1].words = [opener]
        self._documents = outer + self._documents
        self._expect(r"\)")

    def _skip_lines(self) -> None:
        while self._take("\n"):
            documents, self._documents = self._documents, []
            for node, last_line, is_expanded in documents:
                end = re.compile(last_line, re.M).search(self._text, self._at)
                assert end
                while is_expanded and self._at < end.start():
                    self._step(node, is_quoted=True)
                self._at = end.end()

    def _take(self, pattern: str) -> str:
        """Passes blanks and a comment, and then `pattern` if that is what follows."""
        match = self._match(pattern)
        return match[0] if match else ""

    def _expect(self, pattern: str) -> str:
        if not (match := self._match(pattern)):
            raise self._error()
        return match[0]

    def _match(self, pattern: str) -> re.Match[str] | None:
        blanks = _BLANKS.match(self._text, self._at)
        assert blanks
        match = re.compile(pattern, re.S).match(self._text, blanks.end())
        self._at = (match or blanks).end()
        return match

    def _error(self) -> UnreadableError:
        return UnreadableError(self._text[self._at :][:40] or self._text[-40:])
