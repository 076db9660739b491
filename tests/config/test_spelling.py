"""YAML changes no value in silence."""

import pytest

from nni_airflow.errors import InputError

BASE = "trialCommand: t\nobjective: {mode: maximize}\n"
SPACE = "searchSpace: {x: [1]}\n"


def test_env_keeps_its_text_as_written(load):
    written = {"A": "1.10", "B": "0123", "C": "off", "D": "12:30", "E": "True", "NO": "1e-5", "F": "", "G": "1_000"}
    text = "".join(f"  {name}: {value}\n" for name, value in written.items())
    assert load(f"{BASE}{SPACE}env:\n{text}").sweep.env == written
    json = (
        '{"trialCommand": "t", "tuner": {"name": "TPE"}, "searchSpace": {"x": [1.10]}, "env": {"A": 1.10, "B": true}}'
    )
    assert (load(json).sweep.env, load(json).sweep.search_space) == ({"A": "1.10", "B": "true"}, {"x": [1.1]})


def test_an_alias_is_text_in_env_and_a_number_elsewhere(load):
    sweep = load(f"{BASE}{SPACE}inputs: &common {{V: 1.10}}\nenv: {{<<: *common, W: on}}").sweep
    assert (sweep.inputs, sweep.env) == ({"V": 1.1}, {"V": "1.10", "W": "on"})


def test_names_passwords_and_keys_keep_their_text(load):
    machine = "trainingService: {platform: remote, machineList: [{host: h, user: no, password: 0123}]}\n"
    sweep = load(
        f"{BASE}{machine}experimentName: 1.10\nsearchSpace: {{on: [1], 010: [2]}}\nairflow: {{tags: [007]}}"
    ).sweep
    (machine,) = sweep.services[0].machine_list
    assert (machine.user, machine.password.get_secret_value(), sweep.experiment_name) == ("no", "0123", "1.10")
    assert (list(sweep.search_space), sweep.airflow.tags) == (["on", "010"], ["007"])


@pytest.mark.parametrize(
    ("keys", "field", "written"),
    [
        ("searchSpace: {country: [se, no]}", "searchSpace.country", "no"),
        ("searchSpace: {mode: {_type: choice, _value: [auto, OFF]}}", "searchSpace.mode", "OFF"),
        ("searchSpace: {place: [{country: se}, {country: no}]}", "searchSpace.place.country", "no"),
        ("searchSpace: {store: [008, 010]}", "searchSpace.store", "010"),
        ("searchSpace: {version: [1.1, 1.10]}", "searchSpace.version", "1.10"),
        ("searchSpace: {python: [3.9, 3.10, 3.11]}", "searchSpace.python", "3.10"),
        ("searchSpace: {commit: [ab12cd3, 1234e56]}", "searchSpace.commit", "1234e56"),
        (SPACE + "inputs: {cutoff: 12:30}", "inputs.cutoff", "12:30"),
        (SPACE + "inputs: {agent: 007}", "inputs.agent", "007"),
        (SPACE + "inputs: {month: 2026_01}", "inputs.month", "2026_01"),
        (SPACE + "stages: {a: {inputs: {times: [{at: 1:30:00}]}}}", "stages.a.inputs.times.at", "1:30:00"),
        (SPACE + "maxTrialDuration: 1:30", "maxTrialDuration", "1:30"),
        (SPACE + "maxTrialNumber: 010", "maxTrialNumber", "010"),
    ],
)
def test_an_ambiguous_value_is_refused_with_the_advice_to_quote_it(load, keys, field, written):
    with pytest.raises(InputError, match=rf"config.yml: line \d: {field}: YAML reads {written} .*quotes: '{written}'"):
        load(BASE + keys)


def test_a_search_space_file_is_held_to_the_same(load, tmp_path):
    (tmp_path / "space.yml").write_text("country:\n  - se\n  - no\n")
    with pytest.raises(InputError, match=r"space.yml: line 3: country: YAML reads no as false"):
        load(BASE + "searchSpaceFile: space.yml")


def test_what_can_mean_only_one_thing_is_read_as_before(load):
    text = "searchSpace: {a: [yes, no], b: [auto, true, null], c: [0, 0.10, 1_000, 0x10], d: ['010', 'no', se]}\n"
    sweep = load(BASE + text + "inputs: {name: x, augment: no}\nstopOnFailure: yes").sweep
    assert sweep.search_space == {
        "a": [True, False],
        "b": ["auto", True, None],
        "c": [0, 0.1, 1000, 16],
        "d": ["010", "no", "se"],
    }
    assert (sweep.inputs["augment"], sweep.stop_on_failure) == (False, True)
