"""Links in outputs and resources, on their way to another machine and into the history."""

from pathlib import Path

import pytest

from tests.support.hosts import machine, remote

SCRIPT = """
    output = os.environ["NNI_OUTPUT_DIR"]
    os.mkdir(output + "/checkpoint-500")
    open(output + "/checkpoint-500/weights", "w").write(open(parameters["data"] + "/rows").read())
    os.symlink(output + "/checkpoint-500", output + "/best")
    os.symlink(parameters["data"], output + "/data")
    os.symlink(os.environ["NOTES"], output + "/notes")
    nni.report_final_result(1)
"""


@pytest.mark.slow
def test_a_champions_link_leads_to_its_own_copy(project, host, tmp_path):
    (tmp_path / "blob").write_text("rows")
    (project.folder / "data").mkdir()
    (project.folder / "data" / "rows").symlink_to(tmp_path / "blob")
    keys = {"resources": {"data": "data"}, "inputs": {"data": "<% $resources.data %>"}, "champion": {"repeats": 2}}
    project.write(SCRIPT, trainingService=remote(machine(host, "box", project.variables)), maxTrialNumber=1, **keys)
    process = project.cli("--json")
    (kept,) = (project.root / project.name / "_history" / "outputs").iterdir()
    assert ((kept / "best").readlink(), (kept / "best" / "weights").read_text()) == (Path("checkpoint-500"), "rows")
    # The trial's own copy of a resource ends with it, so a link to that becomes a copy.
    assert ((kept / "data").is_symlink(), (kept / "data" / "rows").read_text()) == (False, "rows")
    assert (kept / "notes").is_symlink()
    assert f"{kept}/notes is a link to " in process.errors()
