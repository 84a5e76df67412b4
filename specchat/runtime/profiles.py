"""Keeps what the pacer has learned of each pair on this machine."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path

from specchat.decoding.pacer.acceptance import Chances
from specchat.decoding.pacer.costs import Costs, DraftCosts
from specchat.decoding.pacer.pacer import PacerProfile
from specchat.machine import processor_name
from specchat.storage.cache import read_checked, write_checked
from specchat.storage.home import cache_dir


def profile_path(target: Path, setup: str) -> Path:
    identity = ascii((processor_name(), target.resolve(), target.stat().st_size, setup))
    return cache_dir() / "pace" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json"


def load_profile(path: Path) -> PacerProfile:
    record = read_checked(path)
    try:
        return PacerProfile(
            costs={int(band): Costs.from_record(costs) for band, costs in record["costs"].items()},
            drafts={name: DraftCosts(**costs) for name, costs in record["drafts"].items()},
            chances=Chances({key: (a, b) for key, (a, b) in record["chances"]["record"].items()}),
            rewind=float(record["rewind"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return PacerProfile()


def save_profile(path: Path, profile: PacerProfile) -> None:
    costs = {band: costs.as_record() for band, costs in profile.costs.items()}
    write_checked(path, asdict(replace(profile, costs={})) | {"costs": costs})
