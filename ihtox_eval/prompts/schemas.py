"""JSON Schemas: refusing those that cannot be applied, and applying the others."""

from typing import Any

import referencing
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, SchemaResource, specification_with

Schema = dict[str, Any]

_PROBES: tuple[Any, ...] = (None, 0, "", [], {})


def check_schema(schema: Schema, name: str) -> None:
    """Raise ValueError now for what would otherwise fail after the model has run."""
    try:
        validator = _validator(schema)
        validator.check_schema(schema)
        dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
        root = dialect.create_resource(schema)
        _resolve_all(root, referencing.Registry().resolver_with_root(root))
        for probe in _PROBES:
            list(validator.iter_errors(probe))
    except SchemaError as error:
        problem = f"at {error.json_path}, {error.message[:200]}"
        raise ValueError(f"{name} is not a valid JSON Schema: {problem}") from error
    except Unresolvable as error:
        raise ValueError(
            f"{name} has a $ref, {error.ref!r}, to something outside it. Nothing is fetched, so "
            "put that under $defs"
        ) from error
    except RecursionError as error:
        raise ValueError(f"{name} has a $ref that leads back to itself") from error
    except (AttributeError, TypeError) as error:
        raise ValueError(f"{name} is not a valid JSON Schema") from error


def constrains(schema: Schema) -> bool:
    """False for an example such as {"name": "text"}, which as a schema would let anything pass."""
    return not schema.keys().isdisjoint(_validator(schema).VALIDATORS)


def misfit(value: Any, schema: Schema) -> str | None:
    """Where and how `value` breaks `schema`."""
    try:
        error = best_match(_validator(schema).iter_errors(value))
    except (RecursionError, OverflowError):
        return "it is too deep or too large to check"
    if error is None:
        return None
    said = error.message if len(error.message) < 80 else f"{error.validator} does not hold"
    return f"at {error.json_path}, {said}"


def _validator(schema: Schema) -> Validator:
    # Without a registry of our own, the library would download a remote $ref.
    kind = validator_for(schema, default=Draft202012Validator)
    return kind(schema, registry=referencing.Registry())


def _resolve_all(resource: SchemaResource, resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            resolver.lookup(resource.contents[keyword])
    for inner in resource.subresources():
        _resolve_all(inner, resolver.in_subresource(inner))
