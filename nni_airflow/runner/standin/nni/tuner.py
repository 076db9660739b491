"""NNI's base class for tuners, for where the real package is not installed."""

from __future__ import annotations

from typing import Any


class NoMoreTrialError(Exception):
    """The tuner has nothing to suggest, for now or for good."""


class ClassArgsValidator:
    def validate_class_args(self, **kwargs: Any) -> None:
        pass


class Tuner:
    def update_search_space(self, search_space: Any) -> None:
        raise NotImplementedError("A tuner must define update_search_space.")

    def generate_parameters(self, parameter_id: int, **kwargs: Any) -> Any:
        raise NotImplementedError("A tuner must define generate_parameters.")

    def receive_trial_result(self, parameter_id: int, parameters: Any, value: Any, **kwargs: Any) -> None:
        raise NotImplementedError("A tuner must define receive_trial_result.")

    def generate_multiple_parameters(self, parameter_id_list: list[int], **kwargs: Any) -> list[Any]:
        generated = []
        try:
            for parameter_id in parameter_id_list:
                generated.append(self.generate_parameters(parameter_id, **kwargs))
        except NoMoreTrialError:
            pass
        return generated

    def trial_end(self, parameter_id: int, success: bool, **kwargs: Any) -> None:
        pass

    def import_data(self, data: list[dict[str, Any]]) -> None:
        pass
