"""OpenPAI's REST API, version 2."""

import functools
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
import yaml

from nni_airflow.compat import BaseHook, get_connection
from nni_airflow.transport.retrying import retrying

_PAGE = 500
_LARGEST_JOB = 100_000
_RATES = {"call": (600, 60), "list": (120, 60), "submission": (3600, 3600)}  # so many, in so many seconds
_LONGEST_PAUSE = 60.0


class _Allowance:
    """Spends half of a rate limit at most, since other processes of the same user count against it too."""

    def __init__(self, count: int, seconds: float) -> None:
        self._turns: deque[float] = deque([-math.inf] * (count // 2))
        self._seconds = seconds
        self._mutex = threading.Lock()

    def wait(self) -> None:
        with self._mutex:
            turn = max(self._turns.popleft() + self._seconds, time.monotonic())
            self._turns.append(turn)
        time.sleep(max(turn - time.monotonic(), 0))


@functools.cache
def _allowance(url: str, user: str, kind: str) -> _Allowance:
    return _Allowance(*_RATES[kind])


class OpenPaiHook(BaseHook):
    """Submits, lists and stops one user's jobs.

    In the connection, the host is the cluster's address, the login is the user's name and the password is a token.
    Arguments override those. A refusal is an OSError in the server's words, and a passing fault is retried.
    """

    conn_name_attr = "openpai_conn_id"
    default_conn_name = "openpai_default"
    conn_type = "openpai"
    hook_name = "OpenPAI"

    def __init__(
        self,
        openpai_conn_id: str | None = default_conn_name,
        *,
        host: str | None = None,
        username: str | None = None,
        token: str | None = None,
    ) -> None:
        super().__init__()
        self.openpai_conn_id = openpai_conn_id
        self._given = host, username, token
        self._session: tuple[httpx.Client, str] | None = None

    def get_conn(self) -> httpx.Client:
        return self._log_in()[0]

    def test_connection(self) -> tuple[bool, str]:
        try:
            next(self.list_jobs(), None)
        except OSError as error:
            return False, str(error)
        return True, "OpenPAI accepts the token."

    def submit_job(self, job: dict[str, Any]) -> None:
        """A name is taken for good, so submitting a job twice makes one."""
        # In block style, since the server masks `secrets` line by line. Quoted, since its YAML is not PyYAML's.
        text = yaml.dump(job, Dumper=_Dumper, sort_keys=False, width=math.inf).encode()
        if len(text) > _LARGEST_JOB:
            raise OSError(f"the job has {len(text):,} bytes, and OpenPAI takes {_LARGEST_JOB:,}. Shorten env.")
        with suppress(FileExistsError):
            self._call("POST", "", "submission", content=text, headers={"Content-Type": "text/yaml"})

    def list_jobs(self, keyword: str | None = None) -> Iterator[dict[str, Any]]:
        """Summaries of the user's jobs. The oldest come first, so that a new one shifts no page."""
        query = {"username": self._log_in()[1], "order": "submissionTime,ASC", "limit": _PAGE}
        for offset in itertools.count(0, _PAGE):
            page = self._call("GET", "", "list", params=query | {"offset": offset} | _given(keyword=keyword))
            yield from page
            if len(page) < _PAGE:
                return

    def get_job(self, name: str) -> dict[str, Any]:
        """Raises FileNotFoundError if there is none."""
        return dict(self._call("GET", self._path_of(name)))

    def get_warnings(self, name: str) -> list[dict[str, Any]]:
        """The cluster's events that tell why a job's containers do not start."""
        return list(self._call("GET", f"{self._path_of(name)}/events", params={"type": "Warning"})["data"])

    def stop_job(self, name: str) -> None:
        """Harmless for a job that has ended or never was."""
        with suppress(FileNotFoundError):
            self._call("PUT", f"{self._path_of(name)}/executionType", json={"value": "STOP"})

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session[0].close()

    def _path_of(self, job: str) -> str:
        return f"/{quote(self._log_in()[1], safe='')}~{quote(job, safe='')}"

    def _log_in(self) -> tuple[httpx.Client, str]:
        if session := self._session:
            return session
        (host, user, token), port = self._given, None
        try:
            if self.openpai_conn_id:
                saved = get_connection(self.openpai_conn_id)
                address = f"{saved.schema}://{saved.host}" if saved.schema in ("http", "https") else saved.host
                port = None if host else saved.port
                host, user, token = host or address, user or saved.login, token or saved.password
            if not (host and user and token):
                raise ValueError("it needs a host, a user name as its login, and a token as its password")
            url = httpx.URL(host if "://" in host else f"https://{host}", **_given(port=port))
        except Exception as error:
            raise OSError(f"the OpenPAI connection {self.openpai_conn_id or host} cannot be used: {error}") from None
        if url.path == "/" and url.port != 9186:  # the REST server's own port has no gateway before it
            url = url.join("rest-server")
        session = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token.strip()}"}, timeout=30), user
        self._session = session
        return session

    @retrying
    def _call(self, method: str, path: str, kind: str = "call", **options: Any) -> Any:
        client, user = self._log_in()
        for limit in {kind, "call"}:
            _allowance(str(client.base_url), user, limit).wait()
        try:
            response = client.request(method, f"api/v2/jobs{path}", **options)
        except httpx.HTTPError as error:
            raise ConnectionError(f"OpenPAI at {client.base_url} failed: {error or type(error).__name__}") from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if response.is_success and answer is not None:
            return answer
        raise self._refusal(response, answer if isinstance(answer, dict) else {})

    def _refusal(self, response: httpx.Response, answer: dict[str, Any]) -> OSError:
        status, code = response.status_code, answer.get("code", response.reason_phrase)
        message = f"OpenPAI answered {status} {code}: {answer.get('message', response.text)[:1000]}".rstrip(". ")
        if status == 429:
            asked = response.headers.get("Retry-After", "")
            time.sleep(min(float(asked) if asked.isdigit() else 5, _LONGEST_PAUSE))
        if status == 429 or status >= 500:
            return ConnectionError(message)
        if status == 401:
            self._session = None  # the connection may have a new token by now
            return PermissionError(f"{message}. Give it a current token.")
        return {"NoJobError": FileNotFoundError, "ConflictJobError": FileExistsError}.get(code, OSError)(message)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text.isidentifier() else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
