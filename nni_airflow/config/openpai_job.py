"""OpenPAI's job protocol, version 2. Where its published schema and its server differ, the server counts."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from nni_airflow.config.documents import read_document
from nni_airflow.config.problems import describe
from nni_airflow.config.references import Reference, show
from nni_airflow.config.training_service import Role
from nni_airflow.errors import InputError, brief, suggest


class _Token(NamedTuple):
    kind: str
    """`text`, `name`, or the sigil of another tag."""
    text: str


def render(template: str, scope: dict[str, Any]) -> str:
    """A name that is unknown or null stays as a tag, in its normal form."""
    sections: list[str] = []
    result = []
    for kind, text in _without_standalone_lines(_tokens(template)):
        if kind in ("#", "^"):
            sections.append(text)
        elif kind == "/":
            if sections[-1:] != [text]:
                raise InputError(f"<%/{text}%> closes a section that is not open. Remove it.")
            sections.pop()
        elif kind in ("text", "name") and not sections:
            result.append(text if kind == "text" else _substitute(text, scope))
    if sections:
        raise InputError(f"the section {brief(sections[-1])} is not closed. Remove it: OpenPAI drops sections.")
    return "".join(result)


def _tokens(template: str) -> Iterator[_Token]:
    opener, closer, position = "<%", "%>", 0
    while (start := template.find(opener, position)) >= 0:
        yield from _text_tokens(template[position:start])
        sigil = re.compile(r"\s*([#^/>{&=!]?)\s*").match(template, start + len(opener))
        assert sigil
        ending = {"{": "}", "=": "="}.get(sigil[1], "")
        end = re.compile(rf"{re.escape(ending)}{r'[ ]*' if ending else ''}{re.escape(closer)}").search(
            template, sigil.end()
        )
        if not end:
            raise InputError(f"the tag {brief(template[start:])} is not closed. End it with {ending}{closer}.")
        content, position = template[sigil.end() : end.start()].strip(), end.end()
        yield _Token(sigil[1] or "name", content)
        if sigil[1] == "=":
            if len(content.split()) < 2:
                raise InputError(f"{brief(content)} is not a pair of delimiters. Write it like <%=[[ ]]=%>.")
            opener, closer = content.split()[:2]
    yield from _text_tokens(template[position:])


def _text_tokens(text: str) -> Iterator[_Token]:
    return (_Token("text", line) for line in re.findall(r"[^\n]*\n|[^\n]+", text))


def _without_standalone_lines(tokens: Iterator[_Token]) -> Iterator[_Token]:
    """A line that has only white space beside tags that print nothing loses that space, and its line break."""
    lines: list[list[_Token]] = [[]]
    for token in tokens:
        lines[-1].append(token)
        if token.kind == "text" and token.text.endswith("\n"):
            lines.append([])
    for line in lines:
        tags = [token for token in line if token.kind != "text"]
        prints = any(kind in ("name", "{", "&") or (kind == "text" and text.strip()) for kind, text in line)
        yield from tags if tags and not prints else line


def _substitute(name: str, scope: dict[str, Any]) -> str:
    name = re.sub(r"\[([0-9]+)\]", r".\1", name)
    value: Any = scope
    for key in name.split(".") if name != "." else ():
        if isinstance(value, list | str):
            value = {"length": len(value), **{str(index): item for index, item in enumerate(value)}}
        value = value.get(key) if isinstance(value, dict) else None
    return f"<% {name} %>" if value is None else as_javascript_text(value)


def as_javascript_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int() | float():
            return _number(value)
        case list():
            return ",".join(map(as_javascript_text, value))
        case dict():
            return "[object Object]"
    return str(value)


def _number(value: float) -> str:
    number = Decimal(value) if abs(value) > 1e308 else Decimal(repr(float(value)))
    if not number:
        return "0"
    return format(number.normalize(), "f" if -7 < number.adjusted() < 21 else "e")


MAX_INSTANCES = 10_000  # FrameworkController's limit for a role
_SHARED_MEMORY = 512
_SELECTED_TYPES = ("script", "output", "data")

Name = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]+$", max_length=255)]
Identifier = Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]
Integer = Annotated[int, BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)]
Commands = Annotated[list[str], Field(min_length=1)]
Version = Annotated[Literal[2], BeforeValidator(lambda version: 2 if version == "2" else version)]
Label = Annotated[str, BeforeValidator(lambda n: as_javascript_text(n) if type(n) in (int, float) else n)]


class _Open(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", strict=True, defer_build=True)


class _Closed(_Open):
    @model_validator(mode="wrap")
    @classmethod
    def _knows_every_key(cls, block: Any, validate: Any) -> Any:
        known = [str(field.alias) for field in cls.model_fields.values()]
        unknown = [key for key in block if key not in known] if isinstance(block, dict) else []
        problems = [f"unknown key {brief(key)}. {suggest(key, known)}" for key in unknown[:10]]
        try:
            model = validate(block)
        except ValidationError as error:
            if not problems:
                raise
            problems += describe(error)
        if problems:
            raise InputError("\n".join(problems))
        return model


class Authentication(_Open):
    username: str | None = None
    password: str | None = None
    registryuri: str | None = None


class Prerequisite(_Open):
    name: Name
    type: Literal["dockerimage", "script", "output", "data"]
    protocol_version: Version | None = None
    version: Label | None = None
    contributor: str | None = None
    description: str | None = None
    uri: Any = None
    auth: Authentication | None = None
    plugin: str | None = None
    require: list[str] | None = None

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.type == "data":
            if self.uri is not None and not (isinstance(self.uri, list) and all(type(u) is str for u in self.uri)):
                raise InputError(f"uri: {brief(self.uri)} should be a list of addresses. Start each with a dash.")
        elif not isinstance(self.uri, str) and (self.uri is not None or self.type == "dockerimage"):
            raise InputError(f"uri: {brief(self.uri)} should be one address, as text.")
        foreign = [*(self.model_extra or ()), *({"plugin", "require"} & self.model_fields_set)]
        if self.type == "dockerimage" and foreign:
            raise InputError(f"unknown key {brief(foreign[0])}. A dockerimage has uri and auth.")
        return self


class Completion(_Closed):
    min_failed_instances: Integer | None = None
    min_succeeded_instances: Integer | None = None


class ContainerOptions(_Open):
    shm_mb: Integer = Field(0, alias="shmMB")
    infiniband: bool = False


class Resources(_Closed):
    cpu: Integer
    memory_mb: Integer = Field(alias="memoryMB")
    gpu: Integer
    ports: dict[Identifier, Annotated[Integer, Field(le=1000)]] = Field({}, min_length=1)


class TaskRole(_Closed):
    protocol_version: Version | None = None
    instances: Integer = Field(1, ge=1, le=MAX_INSTANCES)
    completion: Completion = Field(default_factory=lambda: Completion.model_validate({}))
    task_retry_count: Integer = 0
    prerequisites: list[str] = Field([])
    docker_image: str
    data: str | None = None
    output: str | None = None
    script: str | None = None
    extra_container_options: ContainerOptions = Field(default_factory=lambda: ContainerOptions.model_validate({}))
    resource_per_instance: Resources
    commands: Commands

    # Absent, null and 0 all give the default, and -1 turns a threshold off.

    @property
    def min_failed(self) -> int:
        return self.completion.min_failed_instances or 1

    @property
    def min_succeeded(self) -> int:
        return self.completion.min_succeeded_instances or self.instances


class RoleDeployment(_Closed):
    pre_commands: Commands = Field([])
    post_commands: Commands = Field([])


class Deployment(_Open):
    name: Name
    task_roles: dict[Identifier, RoleDeployment] = Field(min_length=1)


class Defaults(_Open):
    deployment: str | None = None
    virtual_cluster: str = "default"


class StorageChoice(_Open):
    name: str
    mount_path: str | None = None


class Extras(_Open):
    gang_allocation: bool = True
    storages: list[StorageChoice] = Field([])


class Job(_Closed):
    protocol_version: Version
    name: Name
    type: Literal["job"]
    version: Label | None = None
    contributor: str | None = None
    description: str | None = None
    prerequisites: list[Prerequisite] = Field([], min_length=1)
    parameters: dict[str, Any] = Field({})
    secrets: dict[str, Any] = Field({}, repr=False)
    job_retry_count: Integer = Field(0, ge=0)
    task_roles: dict[Identifier, TaskRole] = Field(min_length=1)
    deployments: list[Deployment] = Field([], min_length=1)
    defaults: Defaults = Field(default_factory=lambda: Defaults.model_validate({}))
    extras: Extras = Field(default_factory=lambda: Extras.model_validate({}))

    def prerequisite(self, kind: str, name: str | None) -> Prerequisite | None:
        return next((item for item in self.prerequisites if (item.type, item.name) == (kind, name)), None)

    def image_of(self, role: str) -> Prerequisite:
        image = self.prerequisite("dockerimage", self.task_roles[role].docker_image)
        assert image
        return image

    def entrypoint(self, role: str, left_open: Collection[str] = ()) -> str:
        """The tags of secrets stay, as do those of the parameters that are `left_open`."""
        own = self.task_roles[role]
        active = (item.task_roles.get(role) for item in self.deployments if item.name == self.defaults.deployment)
        around = next(filter(None, active), None)
        lines = [*around.pre_commands, *own.commands, *around.post_commands] if around else own.commands
        scope = {"$parameters": {name: value for name, value in self.parameters.items() if name not in left_open}}
        for kind in _SELECTED_TYPES:
            if selected := self.prerequisite(kind, getattr(own, kind)):
                scope[f"${kind}"] = selected.model_dump(by_alias=True, exclude_unset=True)
        return render("\n".join(line.strip() for line in lines), scope).strip()

    def with_secrets(self, template: str) -> str:
        return render(template, {"$secrets": self.secrets})

    def secret(self, reference: Reference) -> str:
        if (value := self.with_secrets(show(reference))) == show(reference):
            raise InputError(f"{value} names no secret. Add it under secrets.")
        return value

    def roles(self) -> Iterator[Role]:
        for name, role in self.task_roles.items():
            needs, options = role.resource_per_instance, role.extra_container_options
            sizes = needs.cpu, needs.memory_mb, needs.gpu
            enough = role.min_succeeded if role.min_succeeded > 0 else None
            extras = options.shm_mb or _SHARED_MEMORY, options.infiniband
            yield Role(name, role.instances, self.image_of(name).uri, *sizes, enough, *extras)

    def problems(self) -> Iterator[str]:
        for (kind, name), count in Counter((item.type, item.name) for item in self.prerequisites).items():
            if count > 1:
                yield f"prerequisites: {count} of type {kind} are named {name!r}. Rename or remove the others."
        deployments = Counter(item.name for item in self.deployments)
        for name, count in deployments.items():
            if count > 1:
                yield f"deployments: {count} are named {name!r}. Rename or remove the others."
        for name, role in self.task_roles.items():
            yield from (f"taskRoles.{name}.{problem}" for problem in self._role_problems(name, role))
        if self.defaults.deployment:
            yield from _dangling("defaults.deployment", self.defaults.deployment, "deployment", deployments)

    def _role_problems(self, name: str, role: TaskRole) -> Iterator[str]:
        for wanted in role.prerequisites:
            yield from _dangling("prerequisites", wanted, "prerequisite", [item.name for item in self.prerequisites])
        selections = {kind: getattr(role, kind) for kind in _SELECTED_TYPES} | {"dockerImage": role.docker_image}
        for key, wanted in selections.items():
            if wanted is not None:
                known = [item.name for item in self.prerequisites if item.type == key.lower()]
                yield from _dangling(key, wanted, f"prerequisite of type {key.lower()}", known)
        try:
            self.entrypoint(name)
        except InputError as error:
            yield f"commands: {error}"


def _dangling(field: str, name: str, kind: str, known: Collection[str]) -> Iterator[str]:
    if name not in known:
        yield f"{field}: {brief(name)} names no {kind}. {suggest(name, known) if known else 'Declare it.'}"


def parse_job(document: Any) -> Job:
    """The error has a line for each problem."""
    try:
        job = Job.model_validate(document)
    except ValidationError as error:
        raise InputError("\n".join(describe(error))) from None
    if problems := list(job.problems()):
        raise InputError("\n".join(problems))
    return job


def read_job_document(path: Path) -> Any:
    """A job that is known to be valid, as it was written."""
    repeats: list[str] = []
    document = read_document(path, repeats, yes_is_true=False)
    problems = [f"{repeat.removeprefix(path.name).lstrip(',: ').partition(';')[0]}. Remove one." for repeat in repeats]
    try:
        parse_job(document)
    except InputError as error:
        problems += str(error).splitlines()
    if problems:
        raise InputError("\n".join(f"{path}: {problem}" for problem in problems))
    return document
