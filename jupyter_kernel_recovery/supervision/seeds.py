"""Chooses each generation's seed for string hashes, so that restored hashes still hold."""

import secrets
from collections.abc import Iterable

from ..core.timeline import Snapshot, newest_first
from ..store.catalog import Catalog


class HashSeeds:
    """A kernel keeps its seed until a clean restart, which changes hashes as it does on stock."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._seed: int | None = None

    def next(self, notebook: str | None) -> int:
        """A notebook's first kernel takes the seed of the snapshot that it will be offered."""
        if self._seed is None:
            self.renew()
            self.follow(newest_first(self._catalog.left_for(notebook))[:1] if notebook else ())
        assert self._seed
        return self._seed

    def renew(self) -> None:
        self._seed = 1 + secrets.randbelow(2**32 - 1)

    def follow(self, snapshots: Iterable[Snapshot]) -> None:
        self._seed = next(filter(None, (s.hash_seed for s in snapshots)), self._seed)
