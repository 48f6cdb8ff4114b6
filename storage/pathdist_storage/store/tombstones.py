"""The record that a patient has withdrawn: empty files whose names are digests."""

from collections.abc import Iterable
from dataclasses import dataclass

from pathdist_storage.encoding.digests import digest_of
from pathdist_storage.store.store import Store

FOLDER = "_forgotten"


def patient_digest(patient: str) -> str:
    return digest_of(f"patient {patient}")


@dataclass(frozen=True)
class Tombstones:
    """The digests of withdrawn patients and of their images.

    Erasure writes these and then looks for data; a writer writes its data and then looks at these. So
    one of the two always sees the other.
    """

    digests: frozenset[str]

    @classmethod
    def read(cls, store: Store) -> "Tombstones":
        return cls(frozenset(key.removeprefix(f"{FOLDER}/") for key in store.sizes(FOLDER)))

    @property
    def state(self) -> str:
        return digest_of(" ".join(sorted(self.digests)))

    def has_patient(self, patient: str) -> bool:
        return bool(self.digests) and patient_digest(patient) in self.digests


def write_tombstones(store: Store, digests: Iterable[str]) -> None:
    for digest in digests:
        store.put(f"{FOLDER}/{digest}", b"")
