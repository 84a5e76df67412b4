"""Gets a model's files on to this machine: finds, downloads and converts them."""

import glob
import hashlib
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from specchat.errors import UnsupportedModelError, UserError, missing_extra
from specchat.models.backend import has_pytorch, may_be_folder, stays_folder
from specchat.models.heads import head_names, is_model_name
from specchat.models.hub import NotDownloadedError, Repository, check_space, files_in
from specchat.models.projectors import projector_among
from specchat.models.registry import Source
from specchat.models.weights import folder as folders
from specchat.models.weights.gguf_file import first_part, parts_of
from specchat.reporting import Quiet, Reporter, size_text
from specchat.settings.options import Backend
from specchat.storage.atomic import scratch_beside
from specchat.storage.cache import build_cached, delete_cached, is_current
from specchat.storage.home import cache_dir

BITS = {
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "q8_0": 8.5,
    "q6_k": 6.6,
    "q5_k_m": 5.7,
    "q5_0": 5.6,
    "q4_k_m": 4.9,
    "q4_k_s": 4.7,
    "iq4_nl": 4.6,
    "q4_0": 4.6,
    "q3_k_m": 4.0,
}
"""The types that specchat can convert to, with their bits per weight in a typical file."""

_READY_TYPES = ("q4_k_m", "q4_0", "q8_0")
_ANY_READY_TYPE = (*_READY_TYPES[:-1], r"(?:i?q4|mxfp4)\w*", _READY_TYPES[-1])  # Patterns.
_TARGET_TYPE, _DRAFT_TYPE = "q8_0", "q4_0"
_DRAFT_HEAD_TYPE = "q5_0"  # Its output head loses more to four bits than all of its layers do.
# An importance matrix helps this type most. For more weights, it would add over a minute.
_WEIGHED_TYPE, _MOST_WEIGHED = "q4_0", 2e9
_LARGE = 1e9  # Bytes.
_ESSENTIAL = ("config.json", "tokenizer.json")
_OPTIONAL = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("generation_config.json", "chat_template.jinja", "preprocessor_config.json", folders.INDEX),
)


@dataclass(frozen=True)
class Store:
    offline: bool = False
    reporter: Reporter = field(default_factory=Quiet)
    remote_code: bool = False

    def obtain(self, source: Source, backend: Backend | None, draft: bool = False) -> Path:
        """A GGUF file for llama.cpp, or a folder for PyTorch. With no backend, whichever suits."""
        if source.path and not source.path.exists():
            raise UserError(f"There is no model at {source.path}. Check the path.")
        if not stays_folder(source, backend, draft):
            try:
                return self._gguf(source, draft)
            except UnsupportedModelError as error:
                if not may_be_folder(source, backend):
                    raise UserError(
                        f"specchat cannot convert {source.name} to GGUF: {error}. Use a ready "
                        "GGUF file of it, or --backend pytorch with the 'torch' extra."
                    ) from None
        return self.obtain_folder(source)

    def ready(self, source: Source, backend: Backend | None, draft: bool = False) -> Path | None:
        """What `obtain` would return, if that needs no download and no conversion."""
        if source.path and not source.path.exists():
            return None
        if stays_folder(source, backend, draft):
            return source.path or self.downloaded(source)
        return self._ready_gguf(source, draft)

    def _ready_gguf(self, source: Source, draft: bool = False) -> Path | None:
        if source.path and source.path.is_file():
            return source.path
        if is_current(converted := _converted_path(source, draft), _recipe(source, draft)):
            return converted
        for folder in self._repository(source.gguf).snapshots() if source.gguf else ():
            cached = files_in(folder)
            file = _pick(cached, source)
            if file and set(parts_of(file)) <= set(cached):
                return folder / file
        return None

    def download(self, source: Source, draft: bool = False) -> None:
        """Fetch what `obtain` would for llama.cpp. It converts nothing, so it needs no backend."""
        if source.path or self._ready_gguf(source, draft):
            return
        if not self._fetch_gguf(source):
            self._folder(source, to_convert=True)
        elif not draft:
            self.fetch_head(source)

    def fetch_head(self, source: Source, only_mtp: bool = False) -> None:
        """Download the best head of the source's GGUF repository, if that lists any."""
        if source.gguf:
            repository = self._repository(source.gguf)
            names = [source.head] if source.head else repository.listing() or ()
            for name in head_names(names, only_mtp)[:1]:
                repository.fetch(parts_of(name))

    def projector(self, source: Source, model: Path) -> Path | None:
        """The one that lies beside the model's file, or else in its GGUF repository."""
        repository = self._repository(source.gguf) if source.gguf else None
        for folder in (model.parent, *(repository.snapshots() if repository else ())):
            if name := projector_among(glob.glob("*.gguf", root_dir=folder), model.name):
                return folder / name
        if self.offline or not repository:
            return None
        name = projector_among(repository.listing() or (), model.name)
        return repository.fetch([name]) / name if name else None

    def downloaded(self, source: Source) -> Path | None:
        """The source's safetensors folder, if it is whole in the hub's cache."""
        snapshots = self._repository(source.safetensors).snapshots() if source.safetensors else []
        return next(filter(_is_whole, snapshots), None)

    def remove(self, source: Source) -> int:
        """Delete all that specchat made or fetched for `source`, and return the bytes freed."""
        folder = _converted_folder(source)
        shallow = _shallow_copies([*folder.glob("*.gguf"), self._ready_gguf(source)])
        freed = _delete([*shallow, *folder.glob("*.gguf"), *folder.glob(".*.partial")])
        names = {name for name in (source.gguf, source.safetensors) if name}
        return freed + sum(self._repository(name).remove_fetched() for name in names)

    def remove_type(self, source: Source) -> int:
        """Delete only the file of the source's type."""
        if (converted := _converted_path(source, draft=False)).exists():
            return _delete([converted, *_shallow_copies([converted])])
        if (path := self._ready_gguf(source)) and source.gguf:
            return self._repository(source.gguf).remove_fetched(only=parts_of(path.name))
        return 0

    def obtain_folder(self, source: Source) -> Path:
        if not has_pytorch():
            raise missing_extra("The PyTorch backend", "torch")
        if not (source.path.is_dir() if source.path else source.safetensors):
            raise UserError(
                f"{source.name} is a GGUF model, which PyTorch cannot run. Use --backend llamacpp."
            )
        return self._folder(source, to_convert=False)

    def _gguf(self, source: Source, draft: bool) -> Path:
        if ready := self._ready_gguf(source, draft):
            return first_part(ready)
        if fetched := self._fetch_gguf(source):
            return fetched
        try:
            return self._convert(source, draft)
        except NotDownloadedError:
            if not (older := _converted_path(source, draft)).exists():
                raise
            self.reporter.notice(
                f"{older.name} should be converted again, which needs the network. "
                "It is used as it is."
            )
            return older

    def _fetch_gguf(self, source: Source) -> Path | None:
        if source.gguf and not (source.gguf == source.safetensors and self.downloaded(source)):
            repository = self._repository(source.gguf)
            if file := self.find_gguf(repository, source):
                return repository.fetch(parts_of(file)) / file
        return None

    def find_gguf(self, repository: Repository, source: Source) -> str | None:
        if source.file:
            return source.file
        listing = repository.listing()
        if listing is None:  # Ask for the names that publishers usually give.
            stem = re.sub("(?i)-gguf$", "", repository.name.partition("/")[2])
            kinds = [source.type] if source.type else _READY_TYPES
            names = [
                n for k in kinds for n in (f"{stem}-{k.upper()}.gguf", f"{stem.lower()}-{k}.gguf")
            ]
            usual = stem != repository.name.partition("/")[2] or not source.safetensors
            file = next((n for n in names if usual and repository.size(n) is not None), None)
        else:
            file = _pick(listing, source)
        ready = [name for name in listing or () if name.endswith(".gguf")]
        convertible = source.safetensors != source.gguf or "config.json" in (
            listing or ["config.json"]
        )
        if file is None and not (source.safetensors and (convertible or not ready)):
            offered = f" It has {', '.join(ready[:8])}." if ready else ""
            raise UserError(
                f"{repository.name} has no {source.type or 'usual'} GGUF file.{offered} "
                f"Name a type that it has, as in {repository.name}:Q8_0."
            )
        return file

    def _folder(self, source: Source, to_convert: bool) -> Path:
        if folder := source.path or (not self.remote_code and self.downloaded(source)):
            return folder
        repository = self._repository(str(source.safetensors))
        try:
            folder = repository.fetch(["config.json"], _OPTIONAL)
        except NotDownloadedError:
            if folder := self.downloaded(source):
                return folder
            raise
        if to_convert:
            from specchat.models.weights.convert import check_convertible

            check_convertible(folder)
        if self.remote_code:
            repository.fetch([name for name in repository.listing() or () if name.endswith(".py")])
        index = folder / folders.INDEX
        return repository.fetch(folders.shard_names(index) if index.exists() else [folders.SINGLE])

    def _convert(self, source: Source, draft: bool) -> Path:
        from specchat.models.weights.convert import check_convertible
        from specchat.models.weights.convert_projector import convert_projector, has_projector

        kind = file_type(source, draft)
        if kind not in BITS:
            raise UserError(f"specchat cannot convert to {kind}. Use one of {', '.join(BITS)}.")
        folder = self._folder(source, to_convert=True)
        check_convertible(folder)

        if has_projector(folder):
            beside = _converted_folder(source) / "mmproj-f16.gguf"
            build_cached(beside, _recipe(source, draft=False), partial(convert_projector, folder))

        def build(result: Path) -> None:
            write_gguf(replace(source, path=folder), result, draft, self.reporter)

        return build_cached(_converted_path(source, draft), _recipe(source, draft), build)

    def _repository(self, name: str) -> Repository:
        return Repository(name, self.offline, self.reporter)


def write_gguf(source: Source, result: Path, draft: bool, reporter: Reporter) -> None:
    """Convert the source's folder."""
    from specchat.backends.llamacpp.importance import measure_importance
    from specchat.backends.llamacpp.library import quantise
    from specchat.models.weights.convert import convert

    assert source.path is not None
    kind = file_type(source, draft)
    direct = kind in ("f16", "f32")
    weights = sum(tensor.count for tensor in folders.tensors(source.path))
    check_space(result.parent, weights * (BITS[kind] + (0 if direct else 16)) / 8)
    reporter.notice(_converting(source, kind, weights * BITS[kind] / 8))
    with nullcontext(result) if direct else scratch_beside(result) as unquantised:
        with reporter.progress(f"Converting {source.name}") as report:
            convert(source.path, unquantised, kind != "f32", report)
        if not direct:
            with reporter.progress(f"Quantising {source.name}"):
                is_weighed = kind == _WEIGHED_TYPE and weights < _MOST_WEIGHED
                importance = measure_importance(unquantised) if is_weighed else None
                head = _DRAFT_HEAD_TYPE if _is_lean(source, draft) else None
                quantise(unquantised, result, kind, head, importance)


def file_type(source: Source, draft: bool) -> str:
    if source.gguf and source.gguf != source.safetensors:
        return source.type or _READY_TYPES[0]
    return source.type or (_DRAFT_TYPE if draft else _TARGET_TYPE)


def estimated_size(source: Source, draft: bool = False) -> float | None:
    """The size of a GGUF file that is not here yet."""
    if source.file and source.gigabytes:
        return source.gigabytes * 1e9
    bits = (BITS | {"mxfp4": 4.6}).get(file_type(source, draft))
    return source.billions * 1e9 * bits / 8 if source.billions and bits else None


def _converting(source: Source, kind: str, size: float) -> str:
    text = f"Converting {source.name} to {kind.upper()}, once, for llama.cpp: {size_text(size)}."
    if size > _LARGE and not source.type and kind == _TARGET_TYPE:
        text += " With :q4_0 after its name, it would be half that size and reply faster."
    return text


def _is_whole(folder: Path) -> bool:
    try:
        return bool(folders.weight_files(folder)) and all((folder / f).exists() for f in _ESSENTIAL)
    except UserError:
        return False


def _is_lean(source: Source, draft: bool) -> bool:
    return draft and not source.type


def _recipe(source: Source, draft: bool) -> str:
    """A folder that is saved again, as after more training, must be converted again."""
    files = sorted(filter(Path.is_file, source.path.glob("*"))) if source.path else []
    state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return ascii((_converter(), file_type(source, draft) == _WEIGHED_TYPE, state))


@cache
def _converter() -> str:
    """Changes with the converter's code, so that no correction leaves old files in use."""
    files = sorted(Path(__file__).with_name("weights").glob("convert*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _converted_folder(source: Source) -> Path:
    if source.path is None:
        return cache_dir() / "gguf" / str(source.safetensors).replace("/", "--")
    digest = hashlib.sha256(bytes(source.path.resolve())).hexdigest()[:12]
    return cache_dir() / "gguf" / f"local--{digest}"


def _converted_path(source: Source, draft: bool) -> Path:
    stem = source.path.resolve().name if source.path else str(source.safetensors).rpartition("/")[2]
    lean = "-draft" if _is_lean(source, draft) else ""
    return _converted_folder(source) / f"{stem}-{file_type(source, draft)}{lean}.gguf"


def _shallow_copies(models: Sequence[Path | None]) -> list[Path]:
    patterns = {f"{glob.escape(model.stem)}-{'?' * 12}-*.gguf" for model in models if model}
    return [copy for pattern in patterns for copy in (cache_dir() / "shallow").glob(pattern)]


def _delete(paths: Sequence[Path]) -> int:
    freed = sum(path.stat().st_size for path in paths)
    for path in paths:
        delete_cached(path)
    return freed


def _pick(files: Sequence[str], source: Source) -> str | None:
    """The first part of the GGUF model of the wanted type."""
    if source.file:
        return source.file if source.file in files else None
    models = sorted({parts_of(f)[0] for f in files if is_model_name(f)}, key=len)
    for kind in [source.type] if source.type else _ANY_READY_TYPE:
        ending = re.compile(rf"(?:^|[-._/]){kind}(?:-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
        if found := next(filter(ending.search, models), None):
            return found
    return models[0] if len(models) == 1 and not source.type else None
