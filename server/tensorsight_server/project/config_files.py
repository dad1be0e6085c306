"""Parses YAML, JSON and TOML into plain data. No tag is ever run, and the size of the result is bounded."""

import json
import re
import tomllib
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import yaml

from tensorsight_server.syntax.spans import Span

MAX_CONFIG_SIZE = 200_000  # bytes
MAX_CONFIG_VALUES = 10_000  # with each YAML alias counted in full
MAX_CONFIG_DEPTH = 40
_TOO_MANY = f"it holds more than {MAX_CONFIG_VALUES:,} values"

Format = Literal["yaml", "omegaconf", "json", "toml"]  # OmegaConf's YAML also reads `1e-3` as a float


class ConfigError(Exception):
    """Its message is a clause that says why the text cannot be used."""


class PlacedInt(NamedTuple):
    """An integer of a YAML file, with where it is written."""

    number: int
    span: Span


class Tagged:
    """A YAML value that only the program's own constructors could build."""


class _Loader(yaml.SafeLoader):
    """It gives up as soon as a limit is passed: PyYAML is slow, and slower still within many brackets."""

    _nodes = 0

    def fetch_flow_collection_start(self, kind: type) -> None:
        if self.flow_level >= MAX_CONFIG_DEPTH:
            raise ConfigError("it is nested too deeply")
        super().fetch_flow_collection_start(kind)

    def compose_node(self, parent: object, index: object) -> Any:
        self._nodes += 1
        if self._nodes > MAX_CONFIG_VALUES:
            raise ConfigError(_TOO_MANY)
        return super().compose_node(parent, index)

    def placed_int(self, node: yaml.ScalarNode) -> PlacedInt:
        start, end = node.start_mark, node.end_mark
        return PlacedInt(
            self.construct_yaml_int(node), Span(start.line + 1, start.column, end.line + 1, end.column)
        )


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.placed_int)
_Loader.add_constructor(
    "tag:yaml.org,2002:python/tuple", lambda loader, node: tuple(loader.construct_sequence(node))
)
_Loader.add_multi_constructor("", lambda loader, tag, node: Tagged())


class _OmegaConfLoader(_Loader):
    pass


_OmegaConfLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"),
    list("-+0123456789"),
)


def _limit(top: object) -> None:
    """Counts before anything is built, since aliases can stand for billions of values, or for themselves."""
    waiting, count = [top], 0
    while waiting:
        held = waiting.pop()
        count += not isinstance(held, tuple)
        if count > MAX_CONFIG_VALUES:
            raise ConfigError(_TOO_MANY)
        if isinstance(held, yaml.CollectionNode):
            waiting += held.value
        elif isinstance(held, dict | list | tuple):
            waiting += held.values() if isinstance(held, dict) else held


def _yaml(loader: _Loader) -> Any:
    node = loader.get_single_node()
    _limit(node)
    return node and loader.construct_document(node)


@lru_cache(maxsize=64)
def parse_config(text: str, kind: Format) -> Any:
    """The result is shared, and must not be changed. Raises ConfigError."""
    try:
        if kind in ("yaml", "omegaconf"):
            return _yaml((_Loader if kind == "yaml" else _OmegaConfLoader)(text))
        data = json.loads(text) if kind == "json" else tomllib.loads(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise ConfigError(f"it is not valid {'YAML' if kind == 'omegaconf' else kind.upper()}") from error
    _limit(data)
    return data
