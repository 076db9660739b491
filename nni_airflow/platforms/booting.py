"""The shell scripts that start our Python on a cluster's node, which needs nothing else."""

import shlex

from nni_airflow.runner.messages import ENCODED_VARIABLES, RUNNER
from nni_airflow.runner.signing import FORGED

_FIND_PYTHON = """\
for python in python3 python ''; do
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && break
done
if [ -z "$python" ]; then
  python3 -V >&2
  echo 'The image has no Python 3.8 or later on its PATH. Use an image that has, or load a module.' >&2
  exit 127
fi
"""
# It checks as `Signer.verify` does, which is in the file that it checks, and then runs a private copy.
_RUN_IF_SIGNED = f"""\
import hmac, json, os, sys, tempfile
folder = sys.argv[1]
key = json.loads(bytes.fromhex(os.environ.get("{ENCODED_VARIABLES}", "")) or "{{}}").get("key", "")
signed = open(folder + "/{RUNNER}", "rb").read()
covered = (os.path.basename(folder) + "/{RUNNER}").encode() + bytes(1) + signed[64:]
if not hmac.compare_digest(hmac.new(key.encode(), covered, "sha256").hexdigest().encode(), signed[:64]):
    sys.exit("failed: its {RUNNER} {FORGED}")
with open(tempfile.mkdtemp(prefix="nni-airflow-") + "/{RUNNER}", "wb") as copy:
    copy.write(signed[64:])
os.execv(sys.executable, [sys.executable, "-I", "-S", copy.name, "--node", folder])
"""


def boot_script(folder: str, seconds: float, advice: str) -> str:
    """Waits for the runner in the environment's folder, which a share may show late, and runs it."""
    return f"""{_FIND_PYTHON}\
trap 'exit 143' TERM
folder={shlex.quote(folder)} ticks={int(seconds * 5)}
until [ -r "$folder/{RUNNER}" ]; do
  if [ $((ticks -= 1)) -lt 0 ]; then
    echo "failed: $folder/{RUNNER} never appeared. "{shlex.quote(advice)} >&2
    exit 1
  fi
  sleep 0.2
done
exec "$python" -I -S -c {shlex.quote(_RUN_IF_SIGNED)} "$folder"
"""


def python_command(code: str) -> list[str]:
    return ["sh", "-c", f'{_FIND_PYTHON}exec "$python" -I -S -c "$0"', code]
