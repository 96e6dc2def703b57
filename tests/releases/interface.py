"""Describe fairtrial's public interface as plain facts, and say which of a release's facts no longer hold.

An interface maps the name of each thing (`run(agent)`, `Trial.reward`, `fairtrial gate --deep`) to facts about it.
A later version may add things and facts, but may lose none.
"""

import ast
import enum
import inspect
import types
import typing

import typer
from pydantic import BaseModel

import fairtrial
from fairtrial.cli.main import app

ANY_VALUE = "takes any value"
NO_DEFAULT = "has no default of its own"
SPECIAL_METHODS = ("__init__", "__enter__", "__exit__", "__aenter__", "__aexit__")


def describe_interface(names):
    """Describe the given names from `fairtrial.__all__`, and the whole command line."""
    public = {name: getattr(fairtrial, name) for name in names if name in fairtrial.__all__}
    interface = {}
    for name, value in public.items():
        if inspect.isclass(value):
            bases = [base for base, other in public.items() if other in value.__mro__[1:]]
            interface[name] = ["class", *(f"subclass of {base}" for base in bases)]
            interface.update(_describe_members(name, value, public))
        else:
            interface.update(_describe_function(name, value))
    interface.update(_describe_command("fairtrial", typer.main.get_command(app)))
    return interface


def breaking_changes(released, current):
    """Return one line for each thing or fact in `released` that `current` has lost."""
    changes = []
    for name, facts in released.items():
        if name not in current:
            changes.append(f"{name} is gone")
            continue
        changes += [f"{name}: no longer true: {fact}" for fact in facts if not _still_holds(fact, current[name])]
    return changes


def _still_holds(fact, current_facts):
    if fact.startswith("takes ") and ANY_VALUE in current_facts:
        return True
    if fact.startswith("default ") and NO_DEFAULT in current_facts:
        return True  # The flag now leaves its default to the API, whose defaults are checked too.
    return fact in current_facts


def _describe_function(name, function):
    interface = {}
    required = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name in ("self", "cls") or parameter.name.startswith("_"):
            continue
        facts = []
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append(f"position {position}")
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            facts.append("keyword")
        if parameter.default is not parameter.empty:
            facts.append(f"default {parameter.default!r}")
        elif parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append(parameter.kind.description)
        else:
            required.append(parameter.name)
        interface[f"{name}({parameter.name})"] = facts
    kind = "async function" if inspect.iscoroutinefunction(function) else "function"
    return {name: [kind, f"requires only {required}"], **interface}


def _describe_members(name, cls, public):
    """Describe a class's fields, properties and methods. A record's fields are also its JSON fields."""
    interface = {}
    if issubclass(cls, BaseModel):
        for field_name, field in cls.model_fields.items():
            interface.update(_describe_field(f"{name}.{field_name}", field.annotation, public))
    elif issubclass(cls, enum.Enum):
        return {f"{name}.{member.name}": [repr(member.value)] for member in cls}
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("fairtrial"):
            continue
        if not issubclass(cls, BaseModel):
            interface.update({f"{name}.{attribute}": ["attribute"] for attribute in _public_attributes(base)})
        for member_name, member in vars(base).items():
            if member_name.startswith("_") and member_name not in SPECIAL_METHODS:
                continue
            if isinstance(member, property):
                interface[f"{name}.{member_name}"] = ["attribute"]
            elif inspect.isfunction(member) and not (member_name == "__init__" and name.endswith("Context")):
                # Only fairtrial constructs a context, so its constructor is private.
                interface.update(_describe_function(f"{name}.{member_name}", member))
    return interface


def _public_attributes(cls):
    """Return the attributes that a class declares, or that its methods set on `self`."""
    names = list(inspect.get_annotations(cls))
    for node in ast.walk(ast.parse(inspect.getsource(cls))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.append(node.attr)
    return [name for name in names if not name.startswith("_")]


def _describe_field(name, annotation, public):
    """Describe the values that a field can hold, and the members of any private record among them."""
    facts = []
    interface = {name: facts}
    pending = [annotation]
    while pending:
        kind = pending.pop(0)
        origin = typing.get_origin(kind)
        arguments = typing.get_args(kind)
        if origin is typing.Literal:
            facts += map(repr, arguments)
        elif origin is typing.Annotated:
            pending.append(arguments[0])
        elif origin is not None:
            if origin not in (typing.Union, types.UnionType):
                facts.append(origin.__name__)
            pending += [argument for argument in arguments if argument is not ...]
        elif issubclass(kind, enum.Enum):
            facts += [repr(member.value) for member in kind]
        elif kind in public.values():
            facts += [public_name for public_name, value in public.items() if value is kind]
        elif issubclass(kind, BaseModel):
            facts.append("record")
            interface.update(_describe_members(name, kind, public))
        else:
            facts.append(kind.__name__)
    return interface


def _describe_command(name, command):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    required = sorted(min(option.opts, key=len) for option in options if option.required)
    required_arguments = sum(argument.required for argument in arguments)
    interface = {name: [f"requires only {required_arguments} arguments and {required}"]}
    for position, argument in enumerate(arguments, 1):
        interface[f"{name} argument {position}"] = _describe_values(command, argument)
    for option in options:
        for spelling in (*option.opts, *option.secondary_opts):
            interface[f"{name} {spelling}"] = ["switch"] if option.is_flag else _describe_values(command, option)
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        interface.update(_describe_command(f"{name} {subcommand_name}", subcommand))
    return interface


def _describe_values(command, parameter):
    annotation = typing.get_type_hints(command.callback)[parameter.name]
    choices = []
    for kind in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(kind) is typing.Literal:
            choices += typing.get_args(kind)
    facts = [f"takes {choice}" for choice in choices] or [ANY_VALUE]
    if parameter.multiple or parameter.nargs == -1:
        facts.append("repeatable")
    facts.append(NO_DEFAULT if parameter.default is None else f"default {parameter.default!r}")
    return facts
