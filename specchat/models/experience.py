"""Keeps what was measured of each pair on this machine, so that the next run starts warm."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path

from specchat.decoding.chances import Chances
from specchat.decoding.costs import Costs, DraftCosts
from specchat.decoding.pacing import Experience
from specchat.models.machine import processor_name
from specchat.storage.cache import read_checked, write_checked
from specchat.storage.home import cache_dir


def experience_path(target: Path, setup: str) -> Path:
    identity = ascii((processor_name(), target.resolve(), target.stat().st_size, setup))
    return cache_dir() / "pace" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"


def load_experience(path: Path) -> Experience:
    record = read_checked(path)
    try:
        return Experience(
            costs={int(band): Costs.from_record(costs) for band, costs in record["costs"].items()},
            drafts={name: DraftCosts(**costs) for name, costs in record["drafts"].items()},
            chances=Chances({key: (a, b) for key, (a, b) in record["chances"]["record"].items()}),
            rewind=float(record["rewind"]),
            reply_tokens=float(record["reply_tokens"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return Experience()


def save_experience(path: Path, experience: Experience) -> None:
    costs = {band: costs.as_record() for band, costs in experience.costs.items()}
    write_checked(path, asdict(replace(experience, costs={})) | {"costs": costs})


def measured_speedups() -> dict[str, float]:
    """By pair: the geometric mean from its latest benchmark or check."""
    speedups: dict[str, float] = read_checked(_speedups_path()).get(processor_name(), {})
    return speedups


def record_speedup(pair: str, speedup: float) -> None:
    record = read_checked(_speedups_path())
    write_checked(
        _speedups_path(), record | {processor_name(): measured_speedups() | {pair: speedup}}
    )


def _speedups_path() -> Path:
    return cache_dir() / "speedups.json"
