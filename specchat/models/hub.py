"""Downloads named files from the Hugging Face hub into its standard cache."""

import errno
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import huggingface_hub as hf
from huggingface_hub import constants

from specchat.errors import UserError, first_line
from specchat.reporting import Reporter, size_text
from specchat.storage.atomic import locked
from specchat.storage.documents import read_record, write_record
from specchat.storage.home import cache_dir

_ANNOUNCED = 20_000_000  # Bytes. Anything smaller arrives before a notice could be read.


class NotDownloadedError(UserError):
    """A file is not here, and the network may not be used."""


class Repository:
    def __init__(self, name: str, offline: bool, reporter: Reporter) -> None:
        self.name = name
        self._offline, self._reporter = offline or constants.HF_HUB_OFFLINE, reporter
        slug = "models--" + name.replace("/", "--")
        self._root = Path(constants.HF_HUB_CACHE) / slug
        self._receipt = cache_dir() / "fetched" / f"{slug}.json"

    @property
    def folder(self) -> Path | None:
        """The cached copy of the main branch, which may be incomplete."""
        try:
            return self._root / "snapshots" / (self._root / "refs/main").read_text().strip()
        except OSError:
            return None

    def snapshots(self) -> list[Path]:
        """The main branch, and then its earlier states, which keep what was fetched of them."""
        earlier = map(Path, reversed(self._noted("snapshots")))
        folders = dict.fromkeys(filter(None, (self.folder, *earlier)))
        return [folder for folder in folders if folder.parent.parent == self._root]

    def cached(self) -> list[str]:
        return files_in(self.folder) if self.folder else []

    def listing(self) -> list[str] | None:
        """None where the hub, or a mirror of it, will not list the files."""
        self.size("config.json")  # This fails at once with no network, where a listing retries.
        files: list[str] | None = self._ask(lambda: hf.list_repo_files(self.name))
        return files

    def size(self, file: str) -> int | None:
        """None if there is no such file."""
        url = hf.hf_hub_url(self.name, file)
        metadata = self._ask(lambda: hf.get_hf_file_metadata(url, timeout=30))
        return None if metadata is None else metadata.size or 0

    def fetch(self, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
        """Download what is missing, optional files first, and return the folder."""
        before, present = self.folder, self.cached()
        sizes = {file: self.size(file) for file in (*optional, *files) if file not in present}
        for file in files:
            if sizes.get(file, 0) is None:
                raise UserError(f"The hub has no {file} in {self.name}. Check the model's name.")
        wanted = {file: size for file, size in sizes.items() if size is not None}
        total = sum(wanted.values())
        if total > _ANNOUNCED:
            self._reporter.notice(
                f"Downloading {self.name}: {size_text(total)}, into {self._root.parent}"
            )
        check_space(self._root, total)
        with locked(self._receipt), self._reporter.progress(f"Downloading {self.name}") as report:
            self._clear_leftovers()
            if before:
                self._note("snapshots", before)
            done = 0
            for file, size in wanted.items():
                self._download(file, _bar(report, done, total))
                done += size
        assert self.folder is not None
        if before not in (None, self.folder):  # The branch has moved on from what was present.
            return self.fetch(files, [*optional, *(f for f in present if f.endswith(".json"))])
        return self.folder

    def remove_fetched(self, only: Sequence[str] = ()) -> int:
        """Delete the files that specchat itself downloaded, and return the bytes freed."""
        fetched = set(self._noted("files"))
        if not (fetched and self._root.exists()):
            return 0
        cache = hf.scan_cache_dir(self._root.parent)
        ours = {os.path.join(os.path.realpath(Path(f).parent), Path(f).name) for f in fetched}
        doomed = [
            file
            for repository in cache.repos
            for revision in repository.revisions
            for file in revision.files
            if str(file.file_path) in ours and (not only or file.file_path.name in only)
        ]
        deletion = cache.delete_files(*doomed)  # It spares what anything else still uses.
        deletion.execute()
        left = [file for file in fetched if os.path.exists(file)]
        write_record(self._receipt, read_record(self._receipt) | {"files": left})
        return deletion.expected_freed_size

    def _download(self, file: str, bar: Any) -> None:
        path = self._ask(lambda: hf.hf_hub_download(self.name, file, tqdm_class=bar))
        if path is None:
            raise UserError(f"The hub has no {file} in {self.name}. Check the model's name.")
        self._note("files", path)
        self._note("snapshots", Path(path).parents[file.count("/")])

    def _noted(self, key: str) -> list[str]:
        noted = read_record(self._receipt).get(key)
        return [item for item in noted if isinstance(item, str)] if isinstance(noted, list) else []

    def _note(self, key: str, path: Path | str) -> None:
        noted = list(dict.fromkeys([*self._noted(key), str(path)]))
        write_record(self._receipt, read_record(self._receipt) | {key: noted})

    def _clear_leftovers(self) -> None:
        """A killed download leaves a part that nothing resumes. A live one holds its lock."""
        from filelock import FileLock, Timeout

        locks = self._root.parent / ".locks" / self._root.name
        for part in self._root.glob("blobs/*.*.incomplete"):
            try:
                with FileLock(locks / f"{part.name.partition('.')[0]}.lock", timeout=0):
                    part.unlink(missing_ok=True)
            except Timeout:
                continue

    def _ask(self, request: Callable[[], Any]) -> Any:
        """Make a request. A plain "not found" gives None, and any other failure a clear error."""
        if self._offline:
            raise NotDownloadedError(
                f"{self.name} is not downloaded, and specchat is offline. "
                "Run once without --offline and HF_HUB_OFFLINE."
            )
        hf.logging.set_verbosity_error()
        try:
            return request()
        except Exception as error:  # The client lets its HTTP library's errors through.
            if (explained := _explain(self.name, error)) is None:
                return None
            raise UserError(explained) from error


def files_in(snapshot: Path) -> list[str]:
    return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]


def check_space(path: Path, needed: float) -> None:
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if (free := shutil.disk_usage(existing).free) < needed:
        raise UserError(
            f"{existing} has {size_text(free)} free, and the model needs {size_text(needed)}. "
            "Free some space, or set HF_HOME and SPECCHAT_HOME to a larger disk."
        )


def _explain(repository: str, error: BaseException) -> str | None:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return (
            f"{repository} is gated. Accept its terms at huggingface.co/{repository}, "
            "then set HF_TOKEN or run `hf auth login`."
        )
    if status in (401, 403):
        return (
            f"The hub has no public repository {repository}. "
            "Check the name, or set HF_TOKEN if it is private."
        )
    if status == 404:
        return None
    if status == 429:
        return (
            "The hub is limiting your requests. "
            "Wait a few minutes, or set HF_TOKEN for a higher limit."
        )
    if status:
        return f"The hub answered {status} for {repository}. Try again later."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk filled up while downloading {repository}. Free some space, or move HF_HOME."
        )
    if isinstance(error, PermissionError):
        return f"Cannot write {error.filename}. Set HF_HOME to a folder of your own."
    return (
        f"Cannot reach the hub for {repository}: {first_line(error)}. "
        "Check the network and try again."
    )


def _bar(report: Callable[[float], None], done: int, total: int) -> type:
    """A silent tqdm, which passes the share received on to `report`."""
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs.pop("name", None)
            super().__init__(*args, **{**kwargs, "disable": True})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            report((done + self.n) / max(total, 1))

    return Bar
