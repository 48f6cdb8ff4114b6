"""Which work items each run used: what `prune` keeps."""

from collections import defaultdict
from collections.abc import Iterable

from pathdist.errors import DamagedError
from pathdist_storage.store.store import USAGE, Store


class Usage:
    """One run's record. It is named by its content, so an identical run only refreshes its date."""

    def __init__(self) -> None:
        self.used: dict[str, set[str]] = defaultdict(set)
        self.key = ""

    def add(self, folder: str, items: Iterable[str]) -> None:
        self.used[folder].update(items)

    def save(self, store: Store) -> None:
        lines = [" ".join([folder, *sorted(items)]) for folder, items in sorted(self.used.items())]
        earlier, self.key = self.key, store.publish(USAGE, "\n".join(lines).encode(), ".txt")
        if earlier not in ("", self.key):
            store.delete(earlier)


def items_in_use(store: Store, keep_days: float) -> tuple[set[str], list[str]]:
    """Return the items used within ``keep_days`` of the newest run, and the records older than that."""
    while True:
        times = store.written_at(USAGE)
        horizon = max(times.values(), default=0) - keep_days * 24 * 3600
        try:
            texts = list(store.each(store.get, [key for key, time in times.items() if time >= horizon]))
        except DamagedError:  # a running job has just replaced its record
            continue
        items = {item for text in texts for item in text.decode(errors="replace").split()}
        return items, [key for key, time in times.items() if time < horizon]
