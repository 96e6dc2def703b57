"""Which stored run a folder of results is, where its format gives a run no id. Names alone would merge experiments."""

from collections.abc import Mapping

from fairtrial.records.base import fingerprint
from fairtrial.records.imported import ImportFingerprint
from fairtrial.store.store import Store

ByTask = Mapping[str, ImportFingerprint]


class RunMatcher:
    def __init__(self, store: Store) -> None:
        self._runs = store.imported_marks()

    def run_of(self, marks: ByTask) -> str:
        """One that has some of the same trials, and none that differs; or else a new one."""
        found = next((run_id for run_id, stored in self._runs.items() if _is_same_run(marks, stored)), None)
        run_id = found or f"run-{fingerprint([each.model_dump() for each in marks.values()], list(marks))[:10]}"
        self._runs[run_id] = {**marks, **self._runs.get(run_id, {})}
        return run_id


def _is_same_run(new: ByTask, stored: ByTask) -> bool:
    pairs = [(new[task], stored[task]) for task in new.keys() & stored.keys()]
    for one, other in pairs:
        if any(one.digests[kind] != other.digests[kind] for kind in one.digests.keys() & other.digests.keys()):
            return False
    is_same_place = next(iter(new.values())).place == next(iter(stored.values())).place
    return is_same_place or any(set(one.telling) & set(other.telling) for one, other in pairs)
