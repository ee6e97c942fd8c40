"""What a write does, in numbers and names. Limits, confirmations and dry runs all go by this."""

from dataclasses import dataclass, field, replace

from keepline.protocol.writes import Effect
from keepline.workers.sqlite.rawtext import readable

Place = tuple[str, str]  # a schema, and a name in it


@dataclass(slots=True)
class Counts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0


@dataclass(slots=True)
class Effects:
    counts: dict[Place, Counts] = field(default_factory=dict)
    dropped: list[tuple[str, Place]] = field(default_factory=list)  # each with its kind

    def count(self, table: Place, more: Counts) -> None:
        if more.inserted or more.updated or more.deleted:
            counts = self.counts.setdefault(table, Counts())
            counts.inserted += more.inserted
            counts.updated += more.updated
            counts.deleted += more.deleted

    def add(self, other: "Effects") -> None:
        for table, counts in other.counts.items():
            self.count(table, counts)
        self.dropped += other.dropped

    def copy(self) -> "Effects":
        return Effects({table: replace(counts) for table, counts in self.counts.items()}, [*self.dropped])

    @property
    def rows(self) -> int:
        return sum(counts.inserted + counts.updated + counts.deleted for counts in self.counts.values())

    @property
    def overwritten_rows(self) -> int:
        return sum(counts.updated + counts.deleted for counts in self.counts.values())

    def by_table(self) -> dict[Place, Effect]:
        return {
            table: Effect(_shown(table), counts.inserted, counts.updated, counts.deleted)
            for table, counts in self.counts.items()
        }

    def dropped_names(self) -> list[str]:
        return [f"{kind} {_shown(place)}" for kind, place in self.dropped]


def _shown(place: Place) -> str:
    return readable(place[1] if place[0] == "main" else ".".join(place))
