"""SSH hosts for the tests."""

import json
from pathlib import Path

from tests.support import needs
from tools.local_sshd import LocalSshd


def bare_host(folder, **options):
    """It has Python 3.8 with none of our packages, a banner, and start-up files that talk."""
    needs.program("sshd")
    python = Path(needs.python38()).parent
    login = f"""
        export PATH={python}:/usr/bin:/bin AIRFLOW__CORE__FERNET_KEY=of-the-host
        echo "Welcome! 3 updates can be applied."; printf "(base) " ; echo "conda: hello" >&2
        exec sh -c "$SSH_ORIGINAL_COMMAND"
    """
    return LocalSshd(folder, login, **{"options": ["Banner /etc/os-release"], **options})


def machine(host, name, variables, **keys):
    """A machineList entry, whose connection is put into `variables`."""
    variables[f"AIRFLOW_CONN_{name.upper()}"] = json.dumps(host.connection())
    return {"connId": name, **keys}


def remote(*machines, **keys):
    return {"platform": "remote", "machineList": list(machines), **keys}
