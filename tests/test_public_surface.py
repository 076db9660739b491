"""The names that docs/compatibility.md promises. A change to public_surface.yml shows what a commit does to them.

Task ids, the trigger form, the decorator's keywords and the trial API are held by the tests that use them.
"""

import inspect
import io
import re
import typing
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import yaml

import nni_airflow
from nni_airflow.cli.main import main
from nni_airflow.config.algorithms import AssessorBlock, TunerBlock
from nni_airflow.config.requests import Request
from nni_airflow.config.schema import sweep_schema
from nni_airflow.config.space import TYPES
from nni_airflow.engine.stored.run import Run
from nni_airflow.engine.summary import summarize
from nni_airflow.platforms import sdk
from nni_airflow.provider import DEFAULTS

HERE = Path(__file__).parent


def python():
    from nni_airflow.hooks.openpai import OpenPaiHook

    own = {name: getattr(nni_airflow, name) for name in nni_airflow.__all__}
    own |= {f"OpenPaiHook.{name}": value for name, value in vars(OpenPaiHook).items() if not re.match("_[a-z]", name)}
    for name, value in own.items():
        if inspect.isfunction(value):
            yield name, [re.sub(r":.*?(?= = |$)", "", str(p)) for p in inspect.signature(value).parameters.values()]
        elif inspect.isclass(value):
            yield name, [base.__name__ for base in value.__bases__]


def commands():
    def usage(*command):
        with pytest.raises(SystemExit), redirect_stdout(io.StringIO()) as output:
            main([*command, "--help"])
        return output.getvalue()

    for command in re.findall(r"^ {4}(\w+)", usage(), re.M):
        yield command, sorted(re.findall(r"^  (?:-\w[^,\n]*, )?(--(?!help)[\w-]+(?: \{\S+\})?)", usage(command), re.M))


def blocks():
    schema = sweep_schema()
    for name, block in ({"Sweep": schema} | schema["$defs"]).items():
        yield name, sorted(block.get("properties", ()))


def algorithms():
    for name, known in (TunerBlock.known | AssessorBlock.known).items():
        yield name, sorted(known.arguments.model_fields if known.arguments else ())


def spaces():
    yield "types", sorted(TYPES)


def requests():
    for model in typing.get_args(Request):
        keys = model.model_json_schema()["properties"]
        yield keys.pop("action")["const"], sorted(keys)


def results():
    run = Run.open(str(HERE / "formats" / "1" / "recurring" / "first"))
    summary = summarize(run.read_state(), run)
    yield "summary", sorted(summary)
    yield "states", sorted(summary["trials"])
    yield "stage", sorted(summary["stages"]["search"])
    yield "best", sorted(summary["best"])
    yield "champion", sorted(summary["champion"])


def platforms():
    yield "sdk", sorted(sdk.__all__)
    yield "ClusterService", sorted(sdk.ClusterService.__abstractmethods__)
    yield "EnvironmentService", sorted(sdk.EnvironmentService.__abstractmethods__)


def settings():
    yield "nni", sorted(DEFAULTS)


@pytest.mark.parametrize("part", [python, commands, blocks, algorithms, spaces, requests, results, platforms, settings])
def test_the_public_names_are_the_listed_ones(part):
    assert dict(part()) == yaml.safe_load((HERE / "public_surface.yml").read_text())[part.__name__]
