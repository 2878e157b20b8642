"""The cluster's generator: the source of every ID and random choice, though not of secrets."""

import random


class Entropy:
    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._random = random.Random(seed)

    def begin_boot(self, boot: int) -> None:
        """Mix the count of starts into the seed, so that a restart on stored state reissues no ID."""
        if self._seed is not None:
            self._random.seed(f"{self._seed}/{boot}")

    def uuid(self) -> str:
        digits = self._random.getrandbits(128).to_bytes(16).hex()
        return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"

    def below(self, limit: int) -> int:
        """A number from 0 up to but not including `limit`; 0 if there is none."""
        return self._random.randrange(limit) if limit > 0 else 0
