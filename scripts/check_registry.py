"""Ask the hub whether every model of the registry is there. No weights are downloaded.

python scripts/check_registry.py [NAME ...]
"""

import sys
from collections.abc import Iterator

from specchat.errors import UserError
from specchat.models.hub import Repository
from specchat.models.registry import Source, load_registry
from specchat.models.store import Store
from specchat.models.weights import folder
from specchat.reporting import Quiet


def problems(source: Source) -> Iterator[str]:
    if source.path and not source.path.exists():
        yield f"there is no {source.path}"
    for name in filter(None, {source.gguf, source.safetensors}):
        repository = Repository(name, offline=False, reporter=Quiet())
        try:
            gguf = Store().find_gguf(repository, source) if name == source.gguf else None
            files = [gguf] if gguf else [folder.SINGLE, folder.INDEX]
            if all(repository.size(file) is None for file in files):
                yield f"{name} has no {files[0]}"
            head = source.head if gguf and source.head != "mtp" else None
            if head and repository.size(head) is None:
                yield f"{name} has no {head}"
        except UserError as error:
            yield str(error)


def main() -> None:
    models, failed = load_registry().models, False
    for name in sys.argv[1:] or models:
        found = list(problems(models[name])) if name in models else ["not in the registry"]
        print(f"{name}: {'; '.join(found) or 'ok'}")
        failed |= bool(found)
    sys.exit(failed)


if __name__ == "__main__":
    main()
