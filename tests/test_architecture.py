import ast
import graphlib
import importlib.util
import re
import sys

import pytest

from tests.support.needs import REPOSITORY

PACKAGE = REPOSITORY / "nni_airflow"
MAY_IMPORT = {
    "runner": set(),
    "config": {"errors", "runner"},
    "algorithms": {"errors", "config"},
    "transport": {"errors", "runner", "compat"},
    "hooks": {"transport", "compat"},
    "platforms": {"errors", "runner", "config", "transport", "hooks", "compat"},
    "engine": {"errors", "runner", "config", "transport", "platforms", "algorithms"},
}
ENGINE = ["stored", "reading", "searches", "champion", "environments", "steering", "dispatch", "planning", "comparing"]


def imports_of(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    ours = {name.split(".")[1] for name in imports_of(layer) if name.startswith("nni_airflow.")}
    assert ours - {layer} <= MAY_IMPORT[layer]


@pytest.mark.parametrize("part", ENGINE)
def test_each_part_of_the_engine_imports_only_those_before_it(part):
    assert {path.parent.name for path in PACKAGE.glob("engine/*/*.py")} == set(ENGINE)
    ours = {name.split(".")[2] for name in imports_of(f"engine/{part}") if name.startswith("nni_airflow.engine.")}
    assert ours <= {"clock", *ENGINE[: ENGINE.index(part) + 1], *["past"] * (part == "comparing")}


@pytest.mark.parametrize("layer", ["config", "algorithms", "engine", "runner"])
def test_the_core_never_imports_airflow(layer):
    assert not [name for name in imports_of(layer) if name.split(".")[0] == "airflow"]


def test_the_runner_needs_only_what_its_zip_carries():
    assert {name.split(".")[0] for name in imports_of("runner")} - sys.stdlib_module_names == {"pynvml"}


def test_no_modules_import_each_other_not_even_inside_functions_or_for_types():
    paths = {}
    for top, folder in {
        "nni_airflow": PACKAGE,
        **{f"nni_airflow.{n}": REPOSITORY / n for n in ("operators", "sensors")},
    }.items():
        paths |= {
            ".".join([top, *path.relative_to(folder).with_suffix("").parts]): path for path in folder.rglob("*.py")
        }
    graph = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                imported = (f"{source}.{alias.name}" for alias in node.names)
                graph[name.removesuffix(".__init__")] |= {one if one in graph else source for one in imported}
    assert "nni_airflow.engine.dispatch.dispatcher" in list(graphlib.TopologicalSorter(graph).static_order())


def test_reading_results_imports_no_service():
    assert not [name for name in imports_of("engine/reading") if name.startswith("nni_airflow.platforms")]


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", (REPOSITORY / "docs" / "architecture.md").read_text())
    places = (PACKAGE, REPOSITORY, PACKAGE / "runner")
    assert (len(named) > 30, [name for name in named if not any((place / name).exists() for place in places)]) == (
        True,
        [],
    )
