import shlex
import sys

FILL = """
    filler = os.environ["NNI_OUTPUT_DIR"].partition("/test/")[0] + "/filler"
    if number == 2 and not os.path.exists(os.environ["NOTES"] + "/filled"):
        note("filled")
        subprocess.run(["dd", "if=/dev/zero", "of=" + filler, "bs=1k"])
    nni.report_final_result(parameters["x"])
"""


def test_a_full_disk_gives_a_clear_error_and_the_run_resumes(project):
    project.write(FILL, maxTrialNumber=5).root.mkdir()
    root, ours = shlex.quote(str(project.root)), f"{shlex.quote(sys.executable)} -m nni_airflow"
    steps = f"""
        mount -t tmpfs -o size=4m small {root}
        {ours} "$@"; echo "the first try exited with $?" >&2
        rm {root}/filler
        {ours} "$@" --resume --json
    """
    process = project.cli(program=["unshare", "--map-root-user", "--mount", "sh", "-c", steps, "-"])
    before = process.errors().partition("the first try exited with 1")[0].splitlines()[-1]
    assert "No space left on device" in before
    assert str(project.root) in before
    assert "Traceback" not in process.errors()
    assert process.json()["trials"]["SUCCEEDED"] == 5
    assert process.errors().count("Trial 0 succeeded") == 1
