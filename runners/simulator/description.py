"""Converts a systolic array's design from TOML, and to and from the stored `Hardware`."""

import json
import os
import tomllib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from search_space.errors import InputError, suggest
from search_space.ir.dtypes import DType
from search_space.records import SIMULATED, Hardware
from search_space.targets.systolic.description import DESIGNS, Design

_MOST_CHARACTERS = 1 << 16


def read_design(target: str) -> Design:
    """The design that `--target` names: a built-in one, or that of `sim:FILE.toml`."""
    if target in DESIGNS:
        return DESIGNS[target]
    path = Path(os.path.expanduser(target.removeprefix("sim:")))  # noqa: PTH111
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise InputError("A machine's description has at most 64 KiB.")
        return design_from(tomllib.loads(text))
    except FileNotFoundError:
        hint = suggest(target, DESIGNS, "A simulator is sim, sim:gemmini or sim:FILE.toml.")
        raise InputError(f"There is no file '{path}'. {hint}") from None
    except OSError as error:
        raise InputError(f"'{path}' cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"'{path}' is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def design_from(tables: Mapping[str, Any]) -> Design:
    """The design that TOML tables describe. Keys that are left out are Gemmini's."""
    sections = {field.name: field.type for field in msgspec.structs.fields(Design)}
    homes = {key: name for name, section in sections.items() for key in section.__struct_fields__}
    for name, table in tables.items():
        if name not in sections and name in homes:
            raise InputError(f"The key '{name}' belongs under [{homes[name]}].")
        if name not in sections or not isinstance(table, dict):
            advice = f"Write its keys under [{name}]."
            hint = advice if name in sections else suggest(name, sections)
            raise InputError(f"There is no key or table '{name}'. {hint}")
        for key, value in table.items():
            if homes.get(key) != name:
                hint = suggest(key, sections[name].__struct_fields__)
                hint = f"It belongs under [{homes[key]}]." if key in homes else hint
                raise InputError(f"[{name}] has no key '{key}'. {hint}")
            _check_value(name, key, value, sections[name])
    types = tables.get("types", {})
    implied = {"accumulator": DType(types.get("input", "i8")).compute.value}
    return _consistent(msgspec.convert({**tables, "types": implied | types}, Design))


def _check_value(name: str, key: str, value: object, section: type[msgspec.Struct]) -> None:
    try:
        msgspec.convert({key: value}, section)
    except msgspec.ValidationError as error:
        kind = next(field.type for field in msgspec.structs.fields(section) if field.name == key)
        words = [word for word in getattr(kind, "__args__", ()) if isinstance(word, str)]
        hint = suggest(str(value), words) if words else f"{str(error).partition(' - at')[0]}."
        raise InputError(f"{name}.{key} cannot be {value!r}. {hint}") from None


def _consistent(design: Design) -> Design:
    if design.sums is not design.input.compute:
        message = f"types.accumulator must be '{design.input.compute}' for {design.input} inputs."
        raise InputError(message)
    rows, columns = design.array.rows, design.array.columns
    scratchpad, weights, sums = design.capacities
    a, b = rows * rows * design.input.size, rows * columns * design.input.size
    for key, capacity, needed in [
        ("scratchpad_kib", scratchpad, a if weights else a + b),
        ("weights_kib", weights or b, b),
        ("accumulator_kib", sums, rows * columns * design.sums.size),
    ]:
        if capacity < needed:
            need = f"one tile product needs {needed} bytes there"
            raise InputError(f"memory.{key} is too small: {need}.")
    return design


@lru_cache(maxsize=64)
def hardware_of(design: Design) -> Hardware:
    """The hardware that results are stored under. Equal designs share it, whatever their files."""
    tables = msgspec.to_builtins(design).items()
    keys = (f"{name}.{key}={json.dumps(v)}" for name, table in tables for key, v in table.items())
    size = f"{design.array.rows}x{design.array.columns}"
    flow = "ws" if design.holds_weights else "os"
    return Hardware(SIMULATED, size, flow, tuple(keys), design.capacities)


@lru_cache(maxsize=64)
def design_of(hardware: Hardware) -> Design:
    try:
        return design_from(tomllib.loads("\n".join(hardware.features)))
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"This release cannot simulate {hardware.name}: {error}") from None
