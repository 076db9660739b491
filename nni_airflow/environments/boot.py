"""The shell lines that lead from a container's start to its runner. They need only `sh` and `sleep`."""

import shlex

from nni_airflow.runner.messages import RUNNER

_FIND_PYTHON = """\
for python in python3 python ''; do
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null && break
done
if [ -z "$python" ]; then
  python3 -V >&2
  echo 'The image has no Python 3.8 or later on its PATH. Use an image that has.' >&2
  exit 127
fi
"""


def boot_script(entry: str, seconds: float, advice: str) -> str:
    """Waits for the environment's own entry script, which a share may show late, and runs it."""
    return f"""{_FIND_PYTHON}\
trap 'exit 143' TERM
entry={shlex.quote(entry)} ticks={int(seconds * 5)}
until [ -r "$entry" ]; do
  if [ $((ticks -= 1)) -lt 0 ]; then echo "failed: $entry never appeared. "{shlex.quote(advice)} >&2; exit 1; fi
  sleep 0.2
done
exec sh "$entry" "$python"
"""


def entry_script(environment: str) -> bytes:
    return f'exec "$1" -I -S "${{0%/*}}/{RUNNER}" --container {shlex.quote(environment)}\n'.encode()


def python_command(code: str) -> list[str]:
    return ["sh", "-c", f'{_FIND_PYTHON}exec "$python" -I -S -c "$0"', code]
