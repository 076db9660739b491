"""What a platform's author may get wrong."""

import pytest

from nni_airflow.engine.environments.services import Services
from nni_airflow.errors import InputError
from nni_airflow.platforms import sdk
from nni_airflow.platforms.base import service_class_of


class Block(sdk.ClusterBlock):
    token: sdk.Secret

    @property
    def mount_points(self):
        return sdk.MountPoints("/share", None)


class Talkative(sdk.ClusterService):
    """Its client quotes its token."""

    failure = None

    def submit(self, environment, encoded_variables):
        if self.failure:
            raise self.failure(f"401 for ?token={self.block_with_secrets().token.get_secret_value()}")

    def list_workloads(self):
        return self.block_with_secrets().token.get_secret_value()

    def workload_status(self, environment, listing):
        return sdk.Status(sdk.RunnerState.FAILED, f"{listing} has expired")

    def cancel(self, environment):
        pass

    def site_of(self, environment):
        return self.context.results


@pytest.mark.parametrize("failure", [OSError, ValueError])
def test_a_secret_of_the_block_is_masked_in_errors_and_reasons(project, monkeypatch, failure):
    monkeypatch.setattr("nni_airflow.config.training_service._block_of", lambda name: Block)
    monkeypatch.setattr(Block, "service_class", f"{__name__}:Talkative")
    service = Services(project.write(trainingService={"platform": "talkative", "token": "t0ps3cret"}).plan())[
        "talkative"
    ]
    service.start("a", sdk.Variables())
    assert service.status(["a"])["a"].reason == "********** has expired"
    service.failure = failure
    with pytest.raises((OSError, sdk.StartError), match=r"401 for \?token=\*{10}$"):
        service.start("b", sdk.Variables())


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("nni_airflow.platforms.sdk:Servise", "cannot be loaded"),
        ("nni_airflow.platforms.sdk:Status", "is no EnvironmentService"),
        ("nni_airflow.platforms.sdk:ClusterService", "lacks cancel, list_workloads, submit, workload_status"),
    ],
)
def test_a_wrong_service_class_is_named(monkeypatch, name, problem):
    monkeypatch.setattr(Block, "service_class", name)
    with pytest.raises(InputError, match=problem):
        service_class_of(Block.model_validate({"platform": "mine", "token": "x"}))
