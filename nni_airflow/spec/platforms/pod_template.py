"""The parts of a Pod template that we add to. The rest is for the API server to check."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from nni_airflow.errors import InputError, brief
from nni_airflow.runner.secrecy import is_secret_variable, secrets_within
from nni_airflow.spec.problems import describe


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Variable(_Part):
    name: str
    value: str | None = None


class _Resources(_Part):
    limits: dict[str, Any] = Field({})
    requests: dict[str, Any] = Field({})


class _Container(_Part):
    env: list[_Variable] = Field([])
    resources: _Resources = _Resources.model_construct()
    volume_mounts: list[dict[str, Any]] = Field([], alias="volumeMounts")


class _Spec(_Part):
    containers: list[_Container] = Field([])
    init_containers: list[_Container] = Field([], alias="initContainers")
    volumes: list[dict[str, Any]] = Field([])
    image_pull_secrets: list[dict[str, Any]] = Field([], alias="imagePullSecrets")


class _Metadata(_Part):
    labels: dict[str, str] = Field({})
    annotations: dict[str, str] = Field({})


class _Template(_Part):
    metadata: _Metadata = _Metadata.model_construct()
    spec: _Spec = _Spec.model_construct()


def check_pod_template(template: Any, *, is_stored: bool) -> None:
    try:
        spec = _Template.model_validate(template).spec
    except ValidationError as error:
        raise InputError("\n".join(describe(error, within=("podTemplate",)))) from None
    for key in template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise InputError(f"podTemplate: unknown key {brief(key)}. It is a Pod: put that under spec or metadata.")
    for container in () if is_stored else (*spec.containers, *spec.init_containers):
        for variable in container.env:
            if is_secret_variable(variable.name, value := variable.value or "") or any(secrets_within(value)):
                raise InputError(
                    f"podTemplate: the value of {variable.name} would be in every manifest. "
                    "Move it to the sweep's env, or use valueFrom."
                )
