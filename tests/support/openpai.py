"""A stand-in for OpenPAI's REST server. It really runs each job's commands, in containers."""

import html
import itertools
import json
import re
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import jsonschema
import yaml

from tests.support.needs import CORPUS
from tools.cluster.containers import Container, search_path

DESCRIPTION = CORPUS / "platforms" / "openpai-swagger.yaml"
USER, TOKEN, STORAGE = "team", "t0ken-of-the-team", "share"


def closed(required, **optional):
    return {"required": list(required), "properties": required | optional, "additionalProperties": False}


INTEGER, TEXTS = {"type": "integer"}, {"type": "array", "items": {"type": "string"}, "minItems": 1}
ROLE = closed(
    {
        "dockerImage": {"type": "string"},
        "commands": TEXTS,
        "resourcePerInstance": closed(dict.fromkeys(["cpu", "memoryMB", "gpu"], INTEGER), ports={}),
    },
    completion=closed({}, minFailedInstances=INTEGER, minSucceededInstances=INTEGER),
    **dict.fromkeys(["instances", "taskRetryCount"], INTEGER),
    **dict.fromkeys(["prerequisites", "data", "output", "script", "extraContainerOptions"], True),
)
JOB = closed(  # the REST description refers to a schema that is published elsewhere
    {
        "protocolVersion": {"enum": [2, "2"]},
        "name": {"pattern": "^[a-zA-Z0-9_-]+$"},
        "type": {"const": "job"},
        "taskRoles": {"additionalProperties": ROLE, "minProperties": 1},
    },
    jobRetryCount=INTEGER,
    **dict.fromkeys(["version", "contributor", "description", "prerequisites", "parameters", "secrets"], True),
    **dict.fromkeys(["deployments", "defaults", "extras"], True),
)


class Job:
    def __init__(self, server, config):
        self.server, self.config = server, config
        self.state, self.code, self.retries, self.output = "WAITING", None, 0, ""
        self.containers = []
        self.is_stopped = self._is_preempted = False
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def stop(self, grace_period=30):
        self.is_stopped = True
        self._end_containers(grace_period)

    def preempt(self):
        """A fault that is known to pass is retried, whatever jobRetryCount says."""
        self._is_preempted = True
        self._end_containers(0)

    def summary(self):
        is_over = self.code is not None
        return {
            "name": self.config["name"],
            "username": USER,
            "virtualCluster": "default",
            "state": self.state,
            "subState": "Completed" if is_over else "AttemptRunning",
            "executionType": "STOP" if self.is_stopped else "START",
            "retries": self.retries,
            "createdTime": 1,
            "completedTime": 2 if is_over else None,
            "appExitCode": self.code,
        }

    def detail(self):
        status = self.summary() | {"appCreatedTime": 1, "appLaunchedTime": 1, "appCompletedTime": None}
        phrase = {254: "ContainerImageNotFound", 220: "CommandNotFound"}.get(self.code)
        behavior = "PERMANENT" if phrase else "UNKNOWN"
        status |= {"appExitSpec": {"phrase": phrase or "ExitAbnormally", "behavior": behavior}, "appId": None}
        status |= {"appExitDiagnostics": None, "appExitMessages": {"container": self.output}, "appExitType": None}
        return {"name": self.config["name"], "tags": [], "jobStatus": status, "taskRoles": {}}

    def _end_containers(self, grace_period):
        for container in self.containers:
            container.stop(grace_period)

    def _run(self):
        while self.server.is_full and not self.is_stopped:
            time.sleep(0.05)
        while not self.is_stopped:
            self._is_preempted = False
            code = self._attempt()
            if not self._is_preempted and not self.is_stopped:
                self.code, self.state = code, "FAILED" if code else "SUCCEEDED"
                return
            self.retries += self._is_preempted
        self.code, self.state = -210, "STOPPED"

    def _attempt(self):
        images = {item["name"]: item["uri"] for item in self.config["prerequisites"] if item["type"] == "dockerimage"}
        roles = self.config["taskRoles"]
        if not all(search_path(images[role["dockerImage"]]) for role in roles.values()):
            return 254
        tasks = [(name, index) for name, role in roles.items() for index in range(role.get("instances", 1))]
        hosts = {f"PAI_HOST_IP_{name.replace('_', '')}_{index}": next(self.server.addresses) for name, index in tasks}
        mounts = self.server.everywhere | {f"/mnt/{STORAGE}": self.server.share}
        self.containers = []
        for (name, index), address in zip(tasks, hosts.values(), strict=True):
            own = {"TASK_ROLE_NAME": name, "TASK_ROLE_CURRENT_TASK_INDEX": str(index), "CONTAINER_IP": address}
            variables = hosts | {f"PAI_CURRENT_{key}": value for key, value in own.items()}
            script = "\n".join(line.strip() for line in roles[name]["commands"])
            script = re.sub(r"<%\s*\$secrets\.(\w+)\s*%>", lambda m: html.escape(self.config["secrets"][m[1]]), script)
            command = ["/bin/bash", "-euo", "pipefail", "-c", script]
            self.containers.append(Container(images[roles[name]["dockerImage"]], command, variables, mounts))
        self.state = "RUNNING"
        while not self.is_stopped and None in (codes := [c.wait(0.02) for c in self.containers]) and not any(codes):
            pass
        failed = [container for container in self.containers if container.wait(0)]
        self.output = "".join(container.output() for container in failed)
        self._end_containers(30)
        return 0 if not failed else 220 if failed[0].wait() == 127 else 255


class OpenPai(ThreadingHTTPServer):
    def __init__(self, share):
        super().__init__(("127.0.0.1", 0), Handler)
        self.share, self.everywhere, self.jobs = share, {}, {}
        self.addresses = (f"127.2.0.{n % 250 + 1}" for n in itertools.count())
        self.is_full = False
        self.submitting = threading.Lock()
        self.faults = {"POST": deque(), "GET": deque(), "PUT": deque()}
        """For each method, the next answers: a status, and whether the request takes effect all the same."""
        self.requests, self.violations = [], []
        self.description = DESCRIPTION.exists() and yaml.load(DESCRIPTION.read_bytes(), yaml.CSafeLoader)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.connection = json.dumps(
            {"conn_type": "openpai", "host": self.url, "login": USER, "password": TOKEN, "extra": {}}
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for job in self.jobs.values():
            job.stop(0)
        assert not self.violations

    def answer(self, method, path, query, body):
        if (method, path) == ("POST", ""):
            with self.submitting:
                return self._submit(body)
        if not path:
            jobs = [job.summary() for name, job in self.jobs.items() if query.get("keyword", "") in name]
            jobs = jobs if query.get("order", "").endswith("ASC") else jobs[::-1]
            return 200, jobs[int(query.get("offset", 0)) :][: int(query.get("limit", 5000))]
        name, _, action = path.removeprefix(f"/{USER}~").partition("/")
        if not (job := self.jobs.get(name)):
            return 404, {"code": "NoJobError", "message": f"Job {name} is not found."}
        if action == "executionType":
            threading.Thread(target=job.stop, daemon=True).start()
            return 202, {"message": "Execute job successfully."}
        if action == "events":
            event = dict.fromkeys(["uid", "frameworkName", "podUid", "taskroleName", "taskName", "sourceHost"], "x")
            event |= dict.fromkeys(["firstTimestamp", "lastTimestamp", "sourceComponent"], "x")
            event |= {"type": "Warning", "reason": "FailedScheduling", "message": "no GPU is free"}
            return 200, {"totalCount": 1, "data": [event | {"taskIndex": 0, "count": 1}] if self.is_full else []}
        return 200, job.detail()

    def _submit(self, config):
        jsonschema.validate(config, JOB)
        if config["extras"]["storages"] != [{"name": STORAGE}]:
            return 404, {"code": "NoStorageError", "message": "Storage is not found."}
        if config["name"] in self.jobs:
            return 409, {"code": "ConflictJobError", "message": "Job already exists."}
        self.jobs[config["name"]] = Job(self, config)
        return 202, {"message": "Update job successfully."}

    def check(self, method, path, query, content_type, body, status, answer):
        """Holds the request, and our own answer, to the REST description."""
        route = "/api/v2/jobs" + re.sub(r"^/[^/]+~[^/]+", "/{user}~{job}", path)
        operation = self.description["paths"][route][method.lower()]
        known = {parameter.get("name"): parameter.get("schema") for parameter in operation.get("parameters", ())}
        for name, value in query.items():
            jsonschema.validate(int(value) if value.isdigit() else value, known[name])
        if method != "GET":
            schema = operation["requestBody"]["content"][content_type]["schema"]
            jsonschema.validate(body, JOB if "$ref" in schema else schema)
        if status < 300:
            schema = operation["responses"][str(status)]["content"]["application/json"]["schema"]
            jsonschema.validate(answer, with_nulls(schema | {"components": self.description["components"]}))


def with_nulls(schema):
    if not isinstance(schema, dict):
        return schema
    converted = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [converted, {"type": "null"}]} if schema.get("nullable") is True else converted


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        server, url, method = self.server, urlsplit(self.path), self.command
        path, query = unquote(url.path).removeprefix("/rest-server/api/v2/jobs"), dict(parse_qsl(url.query))
        body = yaml.safe_load(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        server.requests.append((method, path, time.monotonic()))
        fault, takes_effect = server.faults[method].popleft() if server.faults[method] else (None, True)
        status, answer = 401, {"code": "UnauthorizedUserError", "message": "Your token is invalid."}
        try:
            if takes_effect and self.headers["Authorization"] == f"Bearer {TOKEN}":
                status, answer = server.answer(method, path, query, body)
                if server.description:
                    server.check(method, path, query, self.headers["Content-Type"], body, status, answer)
        except (jsonschema.ValidationError, KeyError) as error:
            server.violations.append(f"{method} {self.path}: {error}")
            fault = 400
        data = b"Too many requests." if fault == 429 else json.dumps({"message": "fault"} if fault else answer).encode()
        self.send_response(fault or status)
        self.send_header("Retry-After", "1")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass
