from nni_airflow.config.sweep import Sweep
from nni_airflow.engine.environments.health import Health
from nni_airflow.runner.messages import RunnerState, Status


def health():
    config = {"tuner": {"name": "TPE"}, "orphanTimeout": 600, "stopGracePeriod": 10, "startTimeout": 900}
    return Health(Sweep.model_validate(config), now=0)


def test_a_runner_whose_beat_stands_still_is_lost():
    watched = health()
    states = [
        watched.after_poll(Status(RunnerState.READY, beat=beat), now).state
        for beat, now in ((1, 0), (2, 500), (2, 619))
    ]
    assert states == ["ready"] * 3
    assert watched.after_poll(Status(RunnerState.READY, beat=2), 621).state == "lost"


def test_a_failed_poll_is_no_loss_until_the_lease_must_have_ended():
    watched = health()
    watched.after_poll(Status(RunnerState.READY, beat=1), 0)
    assert watched.after_failed_poll(OSError("down"), 500) is None
    assert watched.after_poll(Status(RunnerState.READY, beat=1), 501).state == "ready"
    assert watched.after_failed_poll(OSError("down"), 1110) is None
    assert "down" in watched.after_failed_poll(OSError("down"), 1112).reason


def test_a_start_has_a_deadline():
    end = health().after_poll(Status(RunnerState.STARTING, "running setupCommand", beat=400), 901)
    assert (end.state, end.reason) == ("failed", "it was still running setupCommand after startTimeout, 15m")
