"""The record that a patient has withdrawn: empty files whose names are digests."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.store.store import Store

FOLDER = "_forgotten"


def patient_digest(patient: str) -> str:
    return digest_of(f"patient {patient}")


def patient_digests(patient: str) -> set[str]:
    """Also return that of the id with non-breaking spaces, as earlier releases may have recorded it."""
    return set(map(patient_digest, {patient, patient.replace(" ", "\xa0"), patient.replace("\xa0", " ")}))


@dataclass(frozen=True)
class Tombstones:
    """The digests of withdrawn patients, of their images and of those images' paths.

    ``DIGEST`` bars a digest, ``DIGEST.1`` lifts that, ``DIGEST.2`` bars it again, and so on. As names are
    only ever added, a store and a results folder come to agree by each taking the other's.

    Erasure writes these and then looks for data; a writer writes its data and then looks at these. So
    one of the two always sees the other.
    """

    names: frozenset[str] = frozenset()

    @classmethod
    def read(cls, store: Store) -> "Tombstones":
        return cls(frozenset(key.removeprefix(f"{FOLDER}/") for key in store.sizes(FOLDER)))

    def write(self, store: Store) -> None:
        for name in sorted(self.names - Tombstones.read(store).names):
            store.put(f"{FOLDER}/{name}", b"")

    def __or__(self, other: "Tombstones") -> "Tombstones":
        return Tombstones(self.names | other.names)

    @cached_property
    def digests(self) -> frozenset[str]:
        """Those that are barred now."""
        return frozenset(digest for digest, turn in self._turns.items() if turn % 2 == 0)

    @property
    def state(self) -> str:
        return digest_of(" ".join(sorted(self.names)))

    def has_patient(self, patient: str) -> bool:
        return bool(self.digests) and not self.digests.isdisjoint(patient_digests(patient))

    def barring(self, digests: Iterable[str]) -> "Tombstones":
        return self._turned(set(digests) - self.digests)

    def lifting(self, digests: Iterable[str]) -> "Tombstones":
        return self._turned(self.digests.intersection(digests))

    def _turned(self, digests: Iterable[str]) -> "Tombstones":
        turns = self._turns
        return Tombstones(self.names | {f"{d}.{turns[d] + 1}" if d in turns else d for d in digests})

    @cached_property
    def _turns(self) -> dict[str, int]:
        parsed = (name.partition(".") for name in self.names)
        return dict(sorted((digest, int(turn or 0)) for digest, _, turn in parsed))
