"""Cuts a function out of a DAG file, with the statements that it needs, as a module that runs without Airflow.

It ships source and no values, since a value from Airflow could be a secret. Lines keep their numbers, for tracebacks.
"""

import ast
import builtins
import importlib.util
import re
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType

from nni_airflow.errors import InputError

_FUTURE = "from __future__ import annotations"
_ALWAYS_DEFINED = {*vars(builtins), "__builtins__", "__file__"}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MODULES_DEEP = 3
_NO_SET_UP = re.compile(
    r"sys\.path|print\(|\w+\.(debug|info|warning|error)\(|os\.(?!environ|putenv)|shutil\.|subprocess\.|.*\.(mkdir|touch)\("
)
"""Calls that change nothing in the process that a trial could depend on, and that may fail on another machine."""


class _UnavailableError(Exception):
    """Its arguments are why, and then the names that lead to it, the last first."""


@dataclass(eq=False)
class _Statement:
    node: ast.stmt
    text: str
    """Without the indentation of its first line."""
    has_future: bool
    scope: ast.AST | None = None
    problem: str = ""
    """Why the names that it binds cannot be had."""
    is_set_up: bool = False
    """Whether it is known to run only for its effect."""

    @cached_property
    def binds(self) -> set[str]:
        declared = (name for node in ast.walk(self.node) if isinstance(node, ast.Global) for name in node.names)
        return {*_bound_by(self.node), *declared}

    @cached_property
    def uses(self) -> set[str]:
        try:
            top = symtable.symtable(f"{_FUTURE}\n" * self.has_future + ast.unparse(self.node), "", "exec")
        except SyntaxError:
            raise _UnavailableError("is changed with `nonlocal`") from None
        used = {s.get_name() for s in top.get_symbols() if s.is_referenced() and not s.is_assigned()}
        for symbol in (symbol for table in _inner_tables(top) for symbol in table.get_symbols()):
            used |= {symbol.get_name()} if symbol.is_global() and symbol.is_referenced() else set()
        return used - set(_bound_by(self.node))

    @cached_property
    def changes(self) -> set[str]:
        """The names on which it calls a method for its effect, or sets an item or an attribute."""
        nodes = list(_own_nodes(self.node))
        places = [
            node
            for node in nodes
            if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        ]
        calls = [node.value.func for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
        calls = [call for call in calls if not _NO_SET_UP.match(f"{ast.unparse(call)}(")]
        return {name for place in (*places, *calls) if not isinstance(place, ast.Name) and (name := _root_of(place))}

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @cached_property
    def calls_methods_of(self) -> set[str]:
        """Also where it keeps the result, as in `target = COLUMNS.pop()`."""
        calls = (node.func for node in _own_nodes(self.node) if isinstance(node, ast.Call))
        return {name for call in calls if isinstance(call, ast.Attribute) and (name := _root_of(call))}

    @cached_property
    def has_bare_call(self) -> bool:
        """Whether it calls something only for the effect, as in `set_seed(0)`."""
        calls = (
            node for node in _own_nodes(self.node) if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        )
        return any(not _NO_SET_UP.match(ast.unparse(call)) for call in calls)


class SourceFile:
    def __init__(self, path: Path, text: str, package: str | None) -> None:
        self.path, self.tree, self._package = path, ast.parse(text), package
        self._lines = text.encode().splitlines(keepends=True)
        self._names = {"*", *(node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name))}
        futures = (node for node in self.tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
        self._has_future = any(alias.name == "annotations" for node in futures for alias in node.names)

    def cut_out(self, node: ast.stmt, name: str, foreign_decorators: int) -> bytes:
        """`name` is what errors call the function that `node` defines.

        The first `foreign_decorators` of a `def` are left out. Raises InputError.
        """
        root = self._root(node, foreign_decorators)
        try:
            statements = _Slice(root, list(self._visible(self.tree.body, node, self.tree))).statements
        except _UnavailableError as error:
            why, *names = error.args
            chain = ", which uses ".join(reversed(names)) or "a name"
            raise InputError(
                f"{self.path}, line {node.lineno}: {name} uses {chain}, which {why}. Trials run without Airflow. "
                "Do without it, or pass the value as an argument when you call the sweep."
            ) from None
        return self._join(statements)

    def _root(self, node: ast.stmt, foreign_decorators: int) -> _Statement:
        """A plain function's signature loses its annotations, which may name anything."""
        if isinstance(node, ast.Assign):
            text = f"{ast.unparse(node.targets[0])} = ({self._text(node.value)})"
        elif isinstance(node, ast.FunctionDef):
            own = node.decorator_list[foreign_decorators:]
            arguments = (part for part in ast.walk(node.args) if isinstance(part, ast.arg))
            annotations = [] if own else [*(argument.annotation for argument in arguments), node.returns]
            text = self._text(node, own[0].lineno if own else None, filter(None, annotations))
        indentation = self._indentation(node) if isinstance(node, ast.FunctionDef) else ""
        parsed = ast.parse(f"if True:\n{indentation}{text}" if indentation else text).body[0]
        statement = parsed.body[0] if isinstance(parsed, ast.If) else parsed
        statement.lineno, statement.end_lineno = (node.end_lineno or 0) - text.count("\n"), node.end_lineno
        return _Statement(statement, text, self._has_future)

    def _visible(self, block: list[ast.stmt], root: ast.stmt, scope: ast.AST) -> Iterator[_Statement]:
        """The file's statements, and those of the blocks and functions that `root` stands in."""
        for node in block:
            holds_root = node.lineno <= root.lineno <= (node.end_lineno or 0)
            inner = [one for one in _blocks_of(node) if one[0].lineno <= root.lineno <= (one[-1].end_lineno or 0)]
            is_a_dag = isinstance(node, ast.With) and re.search("dag|group", ast.unparse(node.items[0]), re.I)
            if node is not root and (inner or is_a_dag):
                for name in _bound_by_header(node):
                    why = (
                        "belongs to Airflow" if isinstance(node, ast.With) else "has a value only as the DAG is parsed"
                    )
                    yield _Statement(ast.Name(name, ast.Store()), "", False, scope, why)  # type: ignore[arg-type]
                own_scope = node if isinstance(node, _SCOPES) else scope
                yield from self._visible(inner[0] if inner else _blocks_of(node)[0], root, own_scope)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._imports(node, scope)
            elif isinstance(node, ast.Try) and any(map(_imports_airflow, node.body)):  # for two versions of Airflow
                yield from self._visible(node.body, root, scope)
            elif not holds_root:
                statement = _Statement(
                    node,
                    self._text(node, min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))),
                    self._has_future,
                    scope,
                )
                statement.problem = "needs Airflow" * any(map(_imports_airflow, _own_nodes(node)))
                yield statement

    def _imports(self, node: ast.Import | ast.ImportFrom, scope: ast.AST) -> Iterator[_Statement]:
        """One for each name."""
        for alias in node.names:
            one: ast.stmt = ast.Import([alias])
            if isinstance(node, ast.ImportFrom):
                one = ast.ImportFrom(
                    importlib.util.resolve_name("." * node.level + (node.module or ""), self._package), [alias], 0
                )
            one.lineno, one.end_lineno, one.col_offset = node.lineno, node.lineno, 0
            statement = _Statement(one, ast.unparse(one), False, scope, "needs Airflow" * _imports_airflow(one))
            package = (getattr(one, "module", None) or alias.name).partition(".")[0]
            if not statement.binds & self._names and package not in (*sys.stdlib_module_names, "nni_airflow"):
                # Nothing uses it, so it is imported for its effect, or else is left over and need not be installed.
                statement.text, statement.is_set_up = f"try: {statement.text}\nexcept ImportError: pass", True
                one.end_lineno += 1
            yield statement

    def _indentation(self, node: ast.AST) -> str:
        before = self._lines[node.lineno - 1][: node.col_offset].decode()  # type: ignore[attr-defined]
        return before if before.isspace() else ""

    def _text(
        self, node: ast.stmt | ast.expr, first_line: int | None = None, annotations: Iterable[ast.expr] = ()
    ) -> str:
        first_line = first_line or node.lineno
        lines = self._lines[first_line - 1 : node.end_lineno]
        if not isinstance(node, ast.FunctionDef):
            lines[-1] = lines[-1][: node.end_col_offset]
        for part in sorted(annotations, key=lambda part: (part.lineno, part.col_offset), reverse=True):
            first, last = part.lineno - first_line, (part.end_lineno or 0) - first_line
            filler = b"('Trial'" if "Trial" in ast.unparse(part) else b"(..."
            before, after = lines[first][: part.col_offset], lines[last][part.end_col_offset :]
            lines[first : last + 1] = (before + filler + b"\n" * (last - first) + b")" + after).splitlines(
                keepends=True
            )
        return b"".join(lines)[node.col_offset :].decode().removesuffix("\n")

    def _join(self, statements: list[_Statement]) -> bytes:
        """An indented statement stays so, under `if True:`, since dedenting would change its multi-line strings."""
        lines = [_FUTURE] * self._has_future
        if any("__file__" in statement.uses for statement in statements):  # it means the folder above its package
            lines.append(f"__file__ = str(__import__('pathlib').Path(__file__).parents[1] / {self.path.name!r})")
        block = ""
        for statement in sorted(statements, key=lambda statement: statement.node.lineno):
            first = (statement.node.end_lineno or 0) - statement.text.count("\n")
            is_block = hasattr(statement.node, "body") or hasattr(statement.node, "cases")
            indentation = re.match(r"[ \t]*", self._lines[first - 1].decode())[0] * is_block  # type: ignore[index]
            header = ["if True:"] * (indentation not in ("", block))
            follows_an_import = len(lines) == first and re.match(r"import |from (?!__future__)", lines[-1])
            if statement.is_import and not statement.is_set_up and follows_an_import:
                lines[-1] += f"; {statement.text}"
                continue
            lines += [""] * (first - 1 - len(header) - len(lines)) + header + (indentation + statement.text).split("\n")
            block = indentation
        return "\n".join([*lines, ""]).encode()


class _Slice:
    """The statements that give the names which `root` uses their values."""

    def __init__(self, root: _Statement, visible: list[_Statement]) -> None:
        self._root, self._visible = root, [one for one in visible if not one.binds & root.binds]
        self._binders: dict[str, list[_Statement]] = defaultdict(list)
        for statement in self._visible:
            for name in statement.binds:
                self._binders[name].append(statement)
        needed: dict[_Statement, None] = {}
        self._add(root, needed, set())
        for statement in (one for one in self._visible if not one.problem and one not in needed):
            with suppress(_UnavailableError):  # then it builds the DAG
                needed |= self._as_set_up(statement, needed)
        self.statements = [one for one in (*self._visible, root) if one in needed]

    def _as_set_up(self, statement: _Statement, needed: dict[_Statement, None]) -> dict[_Statement, None]:
        """The statement with all that it uses, if it may change what the `needed` ones do. Otherwise nothing.

        That is a seed, a library's setting, or a change to a value in use, as when a decorator fills a registry.
        """
        is_registered = getattr(statement.node, "decorator_list", None) or getattr(statement.node, "bases", None)
        mutable = (one for one in needed if isinstance(one.node, ast.Assign | ast.AnnAssign | ast.ClassDef))
        values = {name for one in mutable for name in one.binds}
        changes_a_library = any(one.is_import for name in statement.changes for one in self._binders.get(name, ()))
        matters = (
            statement.is_set_up or statement.has_bare_call or changes_a_library or statement.calls_methods_of & values
        )
        own: dict[_Statement, None] = {}
        names: set[str] = set()
        if matters or is_registered or statement.changes:  # it may change a value under another name
            self._add(statement, own, names)
        imports = (one.node for one in own if one not in needed)
        builds_the_dag = names & self._root.binds or any(map(_leads_to_airflow, imports))
        return own if (matters or names & values) and not builds_the_dag else {}

    def _add(self, statement: _Statement, found: dict[_Statement, None], names: set[str]) -> None:
        if statement.problem:
            raise _UnavailableError(statement.problem)
        found[statement] = None
        for name in sorted(statement.uses):
            if name not in names:
                names.add(name)
                try:
                    for other in self._sources_of(name):
                        if other not in found:
                            self._add(other, found, names)
                except _UnavailableError as error:
                    raise _UnavailableError(*error.args, name) from None

    def _sources_of(self, name: str) -> list[_Statement]:
        if not (binders := self._binders.get(name, [])):
            if name in _ALWAYS_DEFINED or name in self._root.binds:
                return []
            if not (binders := [one for one in self._binders.get("*", ()) if not one.problem]):
                raise _UnavailableError("is not defined")
        if all(one.is_import for one in binders):
            return binders
        if len({one.scope for one in binders}) > 1:
            raise _UnavailableError("is defined both in the file and in a function around the sweep")
        return binders + [one for one in self._visible if not one.problem and name in one.changes]


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Without what runs in a scope of its own."""
    yield node
    for child in () if isinstance(node, _SCOPES + _COMPREHENSIONS) else ast.iter_child_nodes(node):
        yield from _own_nodes(child)


def _bound_by(statement: ast.AST) -> Iterator[str]:
    for node in _own_nodes(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.ExceptHandler) and node.name:
            yield node.name


def _bound_by_header(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield from (part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg))
    for part in getattr(node, "items", [node.target] if isinstance(node, ast.For) else []):
        yield from _bound_by(part)


def _blocks_of(node: ast.stmt) -> list[list[ast.stmt]]:
    blocks = (
        getattr(part, field, None)
        for part in (node, *getattr(node, "handlers", ()))
        for field in ("body", "orelse", "finalbody")
    )
    return [block for block in blocks if block]


def _inner_tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    for child in table.get_children():
        yield child
        yield from _inner_tables(child)


def _root_of(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _imports_airflow(node: ast.AST) -> bool:
    """Our own names for building DAGs count too."""
    if isinstance(node, ast.ImportFrom) and node.module == "nni_airflow":
        return any(alias.name in ("sweep", "build_dag", "build_dags") for alias in node.names)
    modules = (
        [alias.name for alias in node.names]
        if isinstance(node, ast.Import)
        else [node.module]
        if isinstance(node, ast.ImportFrom)
        else []
    )
    return any(str(module).partition(".")[0] == "airflow" for module in modules)


def _leads_to_airflow(node: ast.AST) -> bool:
    """Whether it imports from a module that uses Airflow, as a team's shared tasks and DAG factories do."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    due = {prefix.removesuffix("."), prefix + node.names[0].name}
    seen: set[str] = set()
    for _ in range(_MODULES_DEEP):
        values = [value for name in due if name in sys.modules for value in vars(sys.modules[name]).values()]
        seen, due = seen | due, set(map(_module_of, values)) - seen - due
        if any(name.partition(".")[0] == "airflow" for name in due):
            return True
        due = {name for name in due if name.partition(".")[0] not in sys.stdlib_module_names}
    return False


def _module_of(value: object) -> str:
    """Without asking for an attribute, which a lazy object may answer with an import."""
    if type(value) in (ModuleType, FunctionType):
        return str(value.__name__ if type(value) is ModuleType else value.__module__)
    return str((value if issubclass(type(value), type) else type(value)).__module__)
