"""Against the real Hydra."""

import json
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nni_airflow.config.hydra import overrides
from nni_airflow.config.loading import load_sweep
from nni_airflow.config.safety import refuse_code
from nni_airflow.errors import InputError
from tests.support.project import choice

TEXTS = st.lists(st.sampled_from([*"\\'\"${}[],:= a1é\n", "${", "null", "true"]), max_size=6).map("".join)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner | st.dictionaries(st.sampled_from(["k", "a b"]), inner)))
SCRIPT = """
    import hydra, nni
    from omegaconf import OmegaConf

    @hydra.main(config_path="conf", config_name="all", version_base=None)
    def main(config):
        nni.report_final_result({"default": 1, **OmegaConf.to_container(config, resolve=True)})

    main()
"""


@given(VALUES)
@example("${oc.env:HOME}")
@example(1e-05)
@pytest.mark.slow
def test_any_value_reaches_hydra_exactly(value):
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    (override,) = OverridesParser.create().parse_overrides(list(overrides({"a": {"b": value}})))
    config = OmegaConf.create({override.key_or_group: override.value()})
    assert json.dumps(OmegaConf.to_container(config, resolve=True)) == json.dumps({"a.b": value})


@pytest.mark.slow
def test_a_script_gets_dotted_names_groups_and_types(project):
    project.add("main.py", SCRIPT)
    project.add("conf/all.yaml", "defaults: [_self_, {opt: adam}]\nnet: {sizes: [], bias: 1, cap: 1, id: 1}\nn: 0")
    project.add("conf/opt/adam.yaml", "beta: 0.9")
    project.add("conf/opt/sgd.yaml", "momentum: 0\nnesterov: true")
    space = {"net.sizes": [[8, 4]], "net.bias": [False], "net.cap": [None], "net.id": ["007, 'x'"]}
    space["opt"] = choice({"_name": "sgd", "momentum": choice(1e-5)})
    command = "python main.py <% $hydra.overrides %> n=<% $trial.number %>"
    assert project.write(trialCommand=command, searchSpace=space, inputs={"+new": 1.0}).run()["best"]["metrics"] == {
        "default": 1,
        "net": {"sizes": [8, 4], "bias": False, "cap": None, "id": "007, 'x'"},
        "opt": {"momentum": 1e-5, "nesterov": True},
        "n": 0,
        "new": 1.0,
    }
    assert Path(project.trials()[0]["output"], ".hydra", "overrides.yaml").exists()


def test_whoever_triggers_a_run_can_add_no_override(project):
    def stages(**space):
        project.write(trialCommand="python main.py <% $hydra.overrides %>", searchSpace=space)
        return load_sweep(project.file).pipeline.values()

    refuse_code(stages(act=["relu"]), {"act": choice("any text")})
    for space, asked in (
        ({"act": ["relu"]}, {"hydra.run.dir": ["x"]}),
        ({"act": ["relu"]}, {"act": ["../../other"]}),
        ({"_target_": ["a.B"]}, {"_target_": ["c.D"]}),
    ):
        with pytest.raises(InputError, match="is refused"):
            refuse_code(stages(**space), asked)
