"""Seeds that follow from other seeds."""

import hashlib


def derive_seed(*parts: int, bits: int = 32) -> int:
    """A seed for a stream of its own, fixed by `parts`."""
    digest = hashlib.blake2b(b",".join(b"%d" % part for part in parts), digest_size=bits // 8)
    return int.from_bytes(digest.digest(), "little")
