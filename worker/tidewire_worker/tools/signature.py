"""Read a Python tool's signature: which parameters the model fills, and which get the context.

The context says whose call it is, so the model must never supply one. A parameter either is the context or
holds none anywhere inside it. A signature that fits neither case is refused.
"""

import copy
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
import pydantic

import tidewire
from tidewire.protocol.jsonio import dumps
from tidewire.tools import ToolContext
from tidewire_core.generation.options import describe
from tidewire_worker.tools.base import ToolFailed

# Annotations may use these names although the module imports them only under TYPE_CHECKING.
_OUR_NAMES = {"tidewire": tidewire, "ToolContext": ToolContext}


class Signature:
    """Raises TypeError, with the cause, for a function that can't be a tool."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        layers = _layers(function)
        docs = docstring_parser.parse(_docstring(layers))
        described = {param.arg_name: param.description for param in docs.params}
        namespace = _OUR_NAMES | getattr(layers[-1], "__globals__", {})
        self._function = function
        self._parameters = _open_parameters(layers)
        self._contexts: dict[str, type[ToolContext]] = {}
        fields: dict[str, Any] = {}
        for parameter in self._parameters:
            hint = _hint(parameter, namespace)
            if context_class := _context_class(hint):
                self._contexts[parameter.name] = context_class
                continue
            if description := described.get(parameter.name):
                hint = Annotated[hint, pydantic.Field(description=description)]
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[_field(parameter)] = (Annotated[hint, pydantic.Field(alias=parameter.name)], default)
        self._input: type[pydantic.BaseModel] = pydantic.create_model(
            name, __config__={"extra": "forbid"}, **fields
        )
        self.schema = self._input.model_json_schema()
        self.description = (docs.description or "").strip()
        if _holds_context(pydantic.TypeAdapter(self._input).core_schema):
            raise TypeError(
                "a ToolContext is inside another type, where the model could set it; "
                "give it a parameter of its own"
            )

    def validate(self, input: Any) -> pydantic.BaseModel:
        try:
            return self._input.model_validate_json(dumps(input))
        except pydantic.ValidationError as error:
            raise ToolFailed(f"Invalid input: {describe(error.errors())}") from None

    def call(self, input: Any, context: ToolContext) -> Any:
        valid = self.validate(input)
        positional, named = [], {}
        for parameter in self._parameters:
            if context_class := self._contexts.get(parameter.name):
                value = context_class(**copy.deepcopy(vars(context)))  # the tool may change its `metadata`
            else:
                value = getattr(valid, _field(parameter))
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return self._function(*positional, **named)


def _field(parameter: inspect.Parameter) -> str:
    """The prefix keeps a parameter such as `json` or `_id` clear of the names that pydantic reserves."""
    return f"argument_{parameter.name}"


def _layers(function: Any) -> list[Any]:
    """The callable and each one inside it, down to the function that was written."""
    if isinstance(function, functools.partial):
        inner = function.func
    elif hasattr(function, "__wrapped__"):
        inner = function.__wrapped__
    elif inspect.ismethod(function):
        inner = function.__func__
    elif inspect.isroutine(function):
        return [function]
    else:
        inner = type(function).__call__
    return [function, *_layers(inner)]


def _docstring(layers: list[Any]) -> str:
    written = (layer.__doc__ for layer in reversed(layers) if not isinstance(layer, functools.partial))
    return inspect.cleandoc(next(filter(None, written), ""))


def _open_parameters(layers: list[Any]) -> list[inspect.Parameter]:
    """What `functools.partial` has fixed is the operator's choice, so the model neither sees nor sets it."""
    outer = layers[0]
    if isinstance(outer, functools.partial):  # without any `__wrapped__`, which would hide what it fixes
        outer = functools.partial(outer.func, *outer.args, **outer.keywords)
    fixed = {name for layer in layers if isinstance(layer, functools.partial) for name in layer.keywords}
    parameters = [found for found in inspect.signature(outer).parameters.values() if found.name not in fixed]
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(
                f"the model can't fill {parameter}; name each parameter, "
                "and use functools.wraps in any decorator"
            )
    return parameters


def _hint(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    """Each is resolved alone, so that a return type that exists only for type checkers does no harm."""
    hint: Any = Any
    if parameter.annotation is not parameter.empty:
        holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
        hint = get_type_hints(holder, namespace, include_extras=True)["hint"]
    if hint in (Any, object) and parameter.name in ("context", "ctx", "tool_context"):
        raise TypeError(
            f"the model would set {parameter.name}; annotate it as tidewire.ToolContext, "
            "or with the type that the model should send"
        )
    return hint


def _context_class(hint: Any) -> type[ToolContext] | None:
    """The class of context that a hint asks for, however it is spelled."""
    origin = get_origin(hint)
    if origin is Annotated:
        return _context_class(get_args(hint)[0])
    if origin in (Union, types.UnionType):
        members = [member for member in get_args(hint) if member is not types.NoneType]
        return _context_class(members[0]) if len(members) == 1 else None
    for attribute in ("__value__", "__supertype__", "__bound__"):  # a `type` alias, a NewType, a TypeVar
        if meant := getattr(hint, attribute, None):
            return _context_class(meant)
    if not _is_context_class(hint):
        return None
    try:
        inspect.signature(hint).bind(**{field.name: None for field in dataclasses.fields(ToolContext)})
    except TypeError as error:
        raise TypeError(f"{hint.__name__} can't be made from a ToolContext's fields: {error}") from None
    found: type[ToolContext] = hint
    return found


def _is_context_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, ToolContext)


def _holds_context(schema: object) -> bool:
    """Pydantic's own schema names every class that it would build from the model's input."""
    if isinstance(schema, dict):
        return any(map(_holds_context, schema.values()))
    if isinstance(schema, list | tuple):
        return any(map(_holds_context, schema))
    return _is_context_class(schema) or isinstance(schema, ToolContext)
