"""The JSON Schema of v2 sweep files, generated from the models. It knows only the usual spelling of keys."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from nni_airflow.config.algorithms import AssessorBlock, TunerBlock
from nni_airflow.config.champion_block import ChampionBlock
from nni_airflow.config.fields import Block
from nni_airflow.config.space import TYPES
from nni_airflow.config.stage_block import stage_block
from nni_airflow.config.sweep import Sweep
from nni_airflow.config.training_service import all_blocks

_PARAMETER = {
    "description": "A parameter, a list of options, or a group of parameters.",
    "type": ["object", "array"],
    "dependentRequired": {"_type": ["_value"], "_value": ["_type"]},
    "properties": {"_type": {"enum": list(TYPES)}},
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().model_schema(schema)
        if issubclass(schema["cls"], Block):
            for key, reason in schema["cls"].obsolete.items():
                generated["properties"][key] = {"deprecated": True, "description": f"Ignored: {reason}."}
        return generated


def sweep_schema() -> dict[str, Any]:
    models = [(model, "validation") for model in (Sweep, stage_block(Sweep), ChampionBlock, *all_blocks().values())]
    references, whole = models_json_schema(models, schema_generator=_Generator)  # type: ignore[arg-type]
    definitions = whole["$defs"]
    for algorithm in (TunerBlock, AssessorBlock):
        definitions[algorithm.__name__]["properties"]["name"]["examples"] = list(algorithm.known)
    top = definitions.pop(Sweep.__name__)
    keys = top["properties"]
    keys["trainingService"] |= _one_or_many(
        {"anyOf": [references[block, "validation"] for block in all_blocks().values()]}
    )
    keys["stages"] |= {"type": "object", "additionalProperties": _reference("StageBlock")}
    keys["champion"] |= {"anyOf": [_reference("ChampionBlock"), {"type": ["boolean", "null"]}]}
    keys["env"] = {"type": "object", "description": keys["env"]["description"]}
    for block in (keys, definitions["StageBlock"]["properties"]):
        block["objective"] = {"description": "The metric that ranks trials, or several."} | _one_or_many(
            _reference("Objective")
        )
        block["searchSpace"] = {
            "description": "The parameters to tune. An Optuna objective needs none.",
            "additionalProperties": _PARAMETER,
        }
    header = {"$schema": _Generator.schema_dialect, "title": "nni-airflow sweep file"}
    return header | {key: top[key] for key in ("type", "properties", "additionalProperties")} | {"$defs": definitions}


def _reference(name: str) -> dict[str, str]:
    return {"$ref": f"#/$defs/{name}"}


def _one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "array", "items": schema, "minItems": 1}]}
