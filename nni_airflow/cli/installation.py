"""What `doctor` can tell of the Airflow that this command is installed beside."""

from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from nni_airflow import compat
from nni_airflow.engine.planning.checkup import Finding
from nni_airflow.engine.planning.root import check_root_lasts
from nni_airflow.errors import InputError

_NEWEST_TESTED = 3, 3


def check_airflow(root: str) -> Finding:
    subject = f"Airflow {metadata.version('apache-airflow')}"
    executors = str(compat.conf.get("core", "executor"))
    if problems := [*_outdated_packages(), *_problems_of_root(root, executors)]:
        return Finding(subject, False, " ".join(problems))
    remarks = [f"its packages are recent enough, and it uses {executors}"]
    if executors != "LocalExecutor" and "://" not in root:
        remarks.append("run doctor on each worker, the triggerer and the API server, since all must see the root")
    if not compat.shows_tabs():
        remarks.append("it shows no tabs, so the task plan links to the Sweep and History pages")
    if compat.airflow_version()[:2] > _NEWEST_TESTED:
        remarks.append("it is newer than any that nni-airflow was tested on")
    return Finding(subject, True, "; ".join(remarks))


def _outdated_packages() -> Iterator[str]:
    """An image may have been built with --no-deps, or have had a package pinned afterwards."""
    for needed in map(Requirement, metadata.requires("nni-airflow") or ()):
        if needed.marker:  # of an extra
            continue
        installed = next((found.version for found in metadata.distributions(name=needed.name)), None)
        if not installed or not needed.specifier.contains(installed, prereleases=True):
            yield f"{needed.name} is {installed or 'missing'}. Install {needed}."


def _problems_of_root(root: str, executors: str) -> Iterator[str]:
    try:
        check_root_lasts(root, in_a_pod="KubernetesExecutor" in executors.partition(",")[0])
    except InputError as error:
        yield str(error)
