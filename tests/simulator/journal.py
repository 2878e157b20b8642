"""A journal that is slow and sometimes full, and tells the auditor of each entry that is there for good."""

from yurt.state.journal import MemoryJournal, StorageError

FULL = "the simulated disk is full"


class ShakyJournal(MemoryJournal):
    def __init__(self, runtime, random, on_final):
        super().__init__()
        self._runtime, self._random, self._on_final = runtime, random, on_final
        self._newest = None  # the next append may yet drop it
        self.slowest_seconds, self.failures_due = 0, 0

    async def open(self):
        self.finalize()
        return await super().open()

    async def append(self, index, entry, *, after):
        await self._dawdle()  # a crash here loses the entry
        if self.failures_due:
            self.failures_due -= 1
            raise StorageError(FULL)
        if self._newest and self._newest[0] <= after:
            self.finalize()
        self._newest = index, entry
        await super().append(index, entry, after=after)
        await self._dawdle()  # and a crash here keeps it, though nobody has been told

    def replace_with(self, entries):
        """As another data folder. It keeps counting boots, or a seed would give the same IDs again."""
        self._newest, self._snapshot, self._log = None, list(entries), []

    def finalize(self):
        newest, self._newest = self._newest, None
        if newest:
            self._on_final(newest[1])

    async def _dawdle(self):
        if self.slowest_seconds:
            await self._runtime.sleep(self._random.uniform(0, self.slowest_seconds))
