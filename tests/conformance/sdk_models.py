"""Runs in an SDK's own environment, and knows nothing of our CRDs.

sdk_models.py fill KIND...      prints, for each kind, an object in which every field of every model is set
sdk_models.py optional KIND...  prints, for each kind, the paths of the fields that its models let a user leave out
sdk_models.py read              parses a JSON list of objects with the SDK's models, and prints them again
"""

import contextlib
import json
import re
import sys
import types
import typing
from datetime import UTC, datetime

PRIMITIVES = {"str": "text", "int": 1, "bool": True, "datetime": datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)}


class TrainingSdk:
    """`kubeflow-training`: its models describe their fields in strings."""

    def __init__(self):
        from kubeflow.training import ApiClient, models

        self.client, self.models = ApiClient(), models

    def fill(self, kind):
        return self.client.sanitize_for_serialization(self._value(f"KubeflowOrgV1{kind}"))

    def read(self, body):
        response = types.SimpleNamespace(data=json.dumps(body))
        return self.client.sanitize_for_serialization(self.client.deserialize(response, f"KubeflowOrgV1{body['kind']}"))

    def optional(self, kind):
        return list(self._optional(f"KubeflowOrgV1{kind}", ""))

    def _optional(self, name, path):
        if match := re.fullmatch(r"list\[(.*)\]|dict\(str, (.*)\)", name):
            yield from self._optional(match[1] or match[2], f"{path}.*")
        elif model := getattr(self.models, name.replace("K8sIoApiAutoscalingV2", "V2"), None):
            filled = self._value(name)
            for field, type_ in model.openapi_types.items():
                inner = f"{path}.{model.attribute_map[field]}"
                # Only the setter of a required field says that it is one.
                with contextlib.suppress(ValueError):
                    setattr(filled, field, None)
                    yield inner
                yield from self._optional(type_, inner)

    def _value(self, name):
        if match := re.fullmatch(r"list\[(.*)\]", name):
            return [self._value(match[1])]
        if match := re.fullmatch(r"dict\(str, (.*)\)", name):
            return {"key": "1" if match[1] in ("str", "Quantity") else self._value(match[1])}
        if name in PRIMITIVES or name == "object":
            return PRIMITIVES.get(name, 1)
        if name == "V1ManagedFieldsEntry":
            return self._model(name, fields_v1={"f:spec": {}})
        # The SDK names this class and does not have it.
        return self._model(name.replace("K8sIoApiAutoscalingV2", "V2"))

    def _model(self, name, **given):
        model = getattr(self.models, name)
        quantities = {"divisor": "1", "size_limit": "1", "average_value": "1"}
        if name == "V2MetricTarget":
            quantities["value"] = "1"
        fields = {field: quantities.get(field) or self._value(type_) for field, type_ in model.openapi_types.items()}
        return model(**fields | given)


class TrainerSdk:
    """`kubeflow-trainer-api`: pydantic models."""

    def __init__(self):
        from kubeflow_trainer_api import models

        self.models = models

    def fill(self, kind):
        return self._dump(self._value(getattr(self.models, f"TrainerV1alpha1{kind}")))

    def read(self, body):
        return self._dump(getattr(self.models, f"TrainerV1alpha1{body['kind']}").from_dict(body))

    def optional(self, kind):
        return list(self._optional(getattr(self.models, f"TrainerV1alpha1{kind}"), ""))

    def _optional(self, annotation, path):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType, typing.Annotated):
            yield from self._optional(arguments[0], path)
        elif origin in (list, dict):
            yield from self._optional(arguments[-1], f"{path}.*")
        for name, field in getattr(annotation, "model_fields", {}).items() if origin is None else ():
            inner = f"{path}.{field.alias or name}"
            if not field.is_required():
                yield inner
            yield from self._optional(field.annotation, inner)

    def _dump(self, model):
        return json.loads(json.dumps(model.to_dict(), default=datetime.isoformat))

    def _value(self, annotation):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (typing.Union, types.UnionType, typing.Annotated):
            return self._value(arguments[0])
        if origin is list:
            return [self._value(arguments[0])]
        if origin is dict:
            return {} if arguments[1] is typing.Any else {"key": self._value(arguments[1])}
        if annotation.__name__ in PRIMITIVES:
            return PRIMITIVES[annotation.__name__]
        if "actual_instance" in annotation.model_fields:
            return annotation("1")
        fields = {name: self._value(field.annotation) for name, field in annotation.model_fields.items()}
        try:
            return annotation(**fields)
        except ValueError as refusal:
            # An enum's values are to be found only in its error.
            names = {field.alias or name: name for name, field in annotation.model_fields.items()}
            for error in refusal.errors():
                name, value = names.get(error["loc"][0], error["loc"][0]), re.findall(r"'(.*?)'", error["msg"])[0]
                fields[name] = {list: [value], dict: {"key": value}}.get(type(fields[name]), value)
            return annotation(**fields)


def main(action, *kinds):
    bodies = json.load(sys.stdin) if action == "read" else []
    first = bodies[0]["kind"] if bodies else kinds[0]
    sdk = TrainerSdk() if "Train" in first else TrainingSdk()
    print(json.dumps([sdk.read(body) for body in bodies] or [getattr(sdk, action)(kind) for kind in kinds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
