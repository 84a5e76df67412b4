"""Works out what a name given to `-m` or `--draft` stands for."""

import os
import re
from dataclasses import replace
from pathlib import Path

from specchat.errors import UserError, near_names
from specchat.models.registry import Registry, Source, load_registry, user_file

FILE_TYPE = re.compile(r"(?:ud-)?(?:[it]?q\d\w*|b?f16|f32|mxfp4\w*)", re.IGNORECASE)
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_LONGEST_NAME, _LONGEST_REPOSITORY = 255, 96
_SHALLOW = re.compile(r"shallow(?::(.*))?")


def resolve_pair(name: str | None, registry: Registry) -> tuple[Source, str | None]:
    """The target that `name` stands for, and the name of its draft if it is a pair."""
    name = name or registry.default
    base, file_type = split_type(name)
    entry = registry.pairs.get(base)
    if entry is None:
        return resolve(name, registry), None
    try:
        target = resolve(_from_registry(entry.target), registry)
    except UserError as error:
        raise UserError(f"{user_file()}: pairs.{base}.target: {error}") from None
    return _typed(target, file_type), entry.draft and _from_registry(entry.draft)


def resolve(name: str, registry: Registry) -> Source:
    """In this order: a registry name, a path, a model of Ollama's, a hub repository."""
    base, file_type = split_type(name)
    if base in registry.models:
        return _typed(registry.models[base], file_type)
    if base in registry.pairs and registry.pairs[base].target not in registry.pairs:
        return resolve_pair(name, registry)[0]
    for text, suffix in ((name, None), (base, file_type)):
        if text and os.path.exists(path := Path(os.path.expanduser(text))):
            if path.suffix == ".safetensors":
                raise UserError(f"{path} is a part of a model. Name its folder: {path.parent}/")
            return Source(
                path.resolve().name.removesuffix(".gguf") if path.is_dir() else path.stem,
                path.absolute(),
                type=suffix,
            )
    if (longest := max(len(os.fsencode(part)) for part in name.split("/"))) > _LONGEST_NAME:
        raise UserError(
            f"The model's name is too long: {longest} bytes, where a file's name may have "
            f"{_LONGEST_NAME}. Check the name."
        )
    from specchat.models import ollama  # It needs NumPy, which a warm command does without.

    if blob := ollama.find(name):
        return Source(name.removeprefix("ollama:"), blob)
    if name.endswith(".gguf") or name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise UserError(f"There is no model at {name}. Check the path.")
    if _REPOSITORY.fullmatch(base):
        if max(map(len, base.split("/"))) > _LONGEST_REPOSITORY:
            raise UserError(
                f"There is no model at {name}, and it is too long for a repository's name, which "
                f"may have {_LONGEST_REPOSITORY} characters. Check the name."
            )
        return Source(base.partition("/")[2], gguf=base, safetensors=base, type=file_type)
    if name.partition(":")[0] in (*registry.pairs, *registry.models):
        raise UserError(
            f"'{name.partition(':')[2]}' is not a file type. Use one such as q4_0, q8_0 or f16."
        )
    near = near_names(base, [*registry.pairs, *registry.models])
    raise UserError(
        f"No pair or model is named '{name}'.{near} `specchat models list` shows them all."
    )


def shallow_depth(name: str, layers: int) -> int | None:
    """How many of the target's layers `shallow[:N]` asks for. None for any other name."""
    match = _SHALLOW.fullmatch(name)
    if match is None:
        return None
    depth = str(layers // 2) if match[1] is None else match[1]
    if not (depth.isdecimal() and 0 < int(depth) < layers):
        raise UserError(
            f"The target has {layers} layers, so use shallow:N with N from 1 to {layers - 1}."
        )
    return int(depth)


def names_weights(draft: str | None) -> bool:
    """Whether a draft has files of its own."""
    return draft not in (None, "none", "lookup", "mtp") and not _SHALLOW.fullmatch(draft or "")


def lasting(name: str) -> str:
    """A name that stands for the same model in any folder."""
    base, registry = split_type(name)[0], load_registry()
    is_path = base not in {*registry.pairs, *registry.models} and os.path.exists(
        os.path.expanduser(base)
    )
    return os.path.abspath(os.path.expanduser(name)) if is_path else name


def split_type(name: str) -> tuple[str, str | None]:
    base, colon, suffix = name.rpartition(":")
    return (base, suffix.lower()) if colon and FILE_TYPE.fullmatch(suffix) else (name, None)


def _typed(source: Source, file_type: str | None) -> Source:
    if file_type in (None, source.type):
        return source
    return replace(source, type=file_type, file=None)


def _from_registry(name: str) -> str:
    """A relative path in the registry starts from the registry's folder."""
    return str(user_file().parent / name) if name.startswith(".") else name
