import ast
import sys

import pytest

from tests.support.needs import REPOSITORY

PACKAGE = REPOSITORY / "nni_airflow"
MAY_IMPORT = {
    "runner": set(),
    "spec": {"errors", "runner"},
    "search": {"errors", "spec"},
    "transport": {"errors", "runner"},
    "hooks": {"transport"},
    "environments": {"errors", "runner", "spec", "transport", "hooks"},
    "engine": {"errors", "runner", "spec", "transport", "environments", "search"},
}
ENGINE = ["stored", "reading", "stages", "champion", "fleet", "steering", "dispatch", "planning"]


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
    assert ours <= set(ENGINE[: ENGINE.index(part) + 1])


@pytest.mark.parametrize("layer", ["spec", "search", "engine", "runner"])
def test_the_core_never_imports_airflow(layer):
    assert not [name for name in imports_of(layer) if name.split(".")[0] == "airflow"]


def test_the_runner_needs_only_what_its_zip_carries():
    assert {name.split(".")[0] for name in imports_of("runner")} - sys.stdlib_module_names == {"pynvml"}
