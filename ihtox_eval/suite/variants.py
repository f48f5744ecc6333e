"""Named variants: the built-in ones, and users' own from YAML files."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ihtox_eval.errors import InputError
from ihtox_eval.io.reading import read_text
from ihtox_eval.remedies import REMEDIES
from ihtox_eval.remedies.base import Settings
from ihtox_eval.remedies.settings_file import resolve_variant
from ihtox_eval.remedies.variant import Variant

BUILT_IN: dict[str, Settings] = {"baseline": {"schedule": "none"}} | {
    name: values for remedy in REMEDIES.values() for name, values in remedy.built_in.items()
}
_EXAMPLE = "Write one variant a line, such as `gentle: {schedule: log, c: 4}`."


class _Variants(dict[str, Variant]):
    """Variants by name, which remember the settings files that they came from."""

    settings_files: tuple[str, ...] = ()


def read_variants(entries: Iterable[str | Path]) -> dict[str, Variant]:
    """An entry is a built-in name, a YAML file that maps names to settings, or a settings file."""
    named = [triple for entry in entries for triple in _expand(str(entry))]
    check_names([name for name, _, _ in named])
    variants = _Variants((name, variant) for name, variant, _ in named)
    variants.settings_files = tuple(file for _, _, file in named if file)
    return variants


def settings_files(variants: Mapping[str, Variant]) -> tuple[str, ...]:
    return variants.settings_files if isinstance(variants, _Variants) else ()


def check_names(names: list[str]) -> None:
    """A name becomes a folder beside the report's files, perhaps on a disk that ignores case."""
    if not names:
        raise InputError(f"No variants given. Choose from {', '.join(BUILT_IN)}, or a YAML file.")
    for index, name in enumerate(names):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise InputError(
                f"{name!r} cannot name a variant. Use up to 64 ASCII letters, digits, - and _, "
                "starting with a letter or digit."
            )
        if name.lower() in (earlier.lower() for earlier in names[:index]):
            raise InputError(f"The variant {name!r} is given twice. Rename or remove one.")


def _expand(entry: str) -> Iterator[tuple[str, Variant, str | None]]:
    """Each variant's name, its settings, and the entry if that is a settings file."""
    if entry in BUILT_IN:
        yield entry, Variant.parse(BUILT_IN[entry]), None
        return
    if not entry.lower().endswith((".yaml", ".yml")) and not Path(entry).is_file():
        raise InputError(
            f"Unknown variant {entry!r}. Choose from {', '.join(BUILT_IN)}, or name a YAML file."
        )
    named = _read_mapping(Path(entry).expanduser())
    if named.get("format") == "ihtox-settings":  # JSON is YAML too
        yield Path(entry).stem, resolve_variant(entry, {}), entry
        return
    for name, settings in named.items():
        if not isinstance(settings, dict):
            raise InputError(f"{entry}: {name!r} has no mapping of settings. {_EXAMPLE}")
        try:
            yield name, _parse(settings), None
        except InputError as error:
            raise InputError(f"{entry}, variant {name!r}: {error}") from None


def _parse(settings: dict[str, Any]) -> Variant:
    """Refuses two slips that would quietly run something else under the variant's name."""
    if blank := [key for key, value in settings.items() if value is None]:
        raise InputError(f"{blank[0]} has no value. Give one, or remove the key.")
    variant = Variant.parse(settings)
    given, usual = variant.descaling, Variant(clock=variant.descaling.clock).descaling
    if given.scale != usual.scale and given.schedule != "constant":
        raise InputError(f"the {given.schedule} schedule ignores scale. Use schedule: constant.")
    return variant


class _Loader(yaml.SafeLoader):
    """Keys stay as typed, and one that is repeated is an error. Values are decimals or text.

    YAML itself reads `010` as 8, `1:30` as 90 and `yes` as true, which then counts as 1.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        None: [
            ("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")),
            ("tag:yaml.org,2002:null", re.compile(r"(~|null|Null|NULL|)$")),
            ("tag:yaml.org,2002:merge", re.compile(r"<<$")),
        ]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} twice", key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _read_mapping(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: bad YAML ({error.problem}). {_EXAMPLE}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:  # ValueError: `!!int x`
        raise InputError(f"{path}: bad YAML ({str(error).splitlines()[0]}). {_EXAMPLE}") from None
    if not document or not isinstance(document, dict):
        raise InputError(f"{path} holds no variants. {_EXAMPLE}")
    return document
