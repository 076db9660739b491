"""The `PAI_*` variables that OpenPAI gives a job's containers, for a cluster that has only FrameworkController."""

import shlex

from nni_airflow.config.openpai_job import Job, TaskRole
from nni_airflow.platforms.kubernetes.config import framework_name
from nni_airflow.platforms.kubernetes.manifests import Manifest, from_field

DEFAULT_USER = "nni"
TASK_INDEX = from_field("metadata.annotations['FC_TASK_INDEX']")
_FIRST_PORT = 15000  # each Pod has an address of its own, so all can have the same ports

_EXPORT_PEERS = """\
pai_peers() {
  local role=$1 addresses=$2 http=$3 index=0 hosts= address ports
  shift 3
  for address in ${addresses//,/ }; do
    export "PAI_HOST_IP_${role}_$index=$address"
    for ports; do
      export "PAI_PORT_LIST_${role}_${index}_$ports" "PAI_${role}_${index}_${ports/=/_PORT=}"
    done
    hosts=$hosts,$address:$http instances=$instances,$role:$index
    : $((index += 1))
  done
  export "PAI_TASK_ROLE_${role}_HOST_LIST=${hosts:1}"
}
instances=
"""


def ports_of(role: TaskRole) -> dict[str, str]:
    ports, first = {}, _FIRST_PORT
    for label, count in ({"ssh": 1, "http": 1} | role.resource_per_instance.ports).items():
        ports[label] = ",".join(map(str, range(first, first + count)))
        first += max(count, 0)
    return ports


def of_role(job: Job, name: str, user: str) -> dict[str, str | Manifest]:
    """Those that are known before any Pod has an address."""
    roles, ports, address = job.task_roles, ports_of(job.task_roles[name]), from_field("status.podIP")
    by_value: list[tuple[str | Manifest, str]] = [
        (f"{user}~{job.name}", "JOB_NAME FRAMEWORK_NAME"),
        (user, "USER_NAME USERNAME"),
        (job.defaults.virtual_cluster, "VIRTUAL_CLUSTER"),
        ("", "DEFAULT_FS_URI"),
        (str(len(roles)), "TASK_ROLE_COUNT TASK_ROLES_NUM JOB_TASK_ROLE_COUNT"),
        (",".join(roles), "TASK_ROLE_LIST JOB_TASK_ROLE_LIST"),
        (str(sum(role.instances for role in roles.values())), "TASKS_NUM JOB_TASK_COUNT"),
        (name, "CURRENT_TASK_ROLE_NAME"),
        (TASK_INDEX, "CURRENT_TASK_ROLE_CURRENT_TASK_INDEX TASK_INDEX"),
        (address, "CURRENT_CONTAINER_IP CONTAINER_HOST_IP"),
        (ports["ssh"].partition(",")[0], "CONTAINER_SSH_PORT"),
        (ports["http"].partition(",")[0], "CURRENT_CONTAINER_PORT CONTAINER_HOST_PORT"),
        ("".join(f"{label}:{numbers};" for label, numbers in ports.items()), "CONTAINER_HOST_PORT_LIST"),
        *((numbers, f"CONTAINER_HOST_{label}_PORT_LIST") for label, numbers in ports.items()),
    ]
    for other, role in roles.items():
        needs = role.resource_per_instance
        by_value += [
            (str(role.instances), f"TASK_ROLE_TASK_COUNT_{other}"),
            (f"{needs.gpu},{needs.cpu},{needs.memory_mb},{role.extra_container_options.shm_mb}", f"RESOURCE_{other}"),
            (str(role.min_failed), f"MIN_FAILED_TASK_COUNT_{other}"),
            (str(role.min_succeeded), f"MIN_SUCCEEDED_TASK_COUNT_{other}"),
        ]
    return {f"PAI_{variable}": value for value, variables in by_value for variable in variables.split()}


def preamble(job: Job) -> str:
    """Lines of bash that export the rest, from frameworkbarrier's `FB_ROLE_IPS`."""
    lines = []
    for name, role in job.task_roles.items():
        converted, ports = framework_name(name), ports_of(role)
        arguments = shlex.join([ports["http"].partition(",")[0], *(f"{label}={n}" for label, n in ports.items())])
        lines.append(f'pai_peers {converted} "${{FB_{converted.upper()}_IPS-}}" {arguments}\n')
    return f'{_EXPORT_PEERS}{"".join(lines)}export PAI_TASK_ROLE_INSTANCES="${{instances:1}}" PAI_WORK_DIR="$PWD"\n'
