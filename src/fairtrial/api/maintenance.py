"""Operations on the machines themselves: checking them, and freeing their space."""

import math
import time
from collections.abc import Mapping
from contextlib import closing

from fairtrial.api.arguments import PathLike, check_runtime, open_store
from fairtrial.errors import InputError
from fairtrial.records.run import Diagnosis, ExecutorName, GcResult, RunSpec, RuntimeName
from fairtrial.runs.context import Warnings
from fairtrial.runs.doctor import diagnose
from fairtrial.runs.gc import ArtifactsInUseError, free_artifacts, free_images
from fairtrial.runs.planning import choose_executor
from fairtrial.runs.pool import open_pool
from fairtrial.sandbox.pruning import prune_images
from fairtrial.store.location import StoreLocation

_DAY_SEC = 86_400


def doctor(
    *,
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    home: PathLike | None = None,
) -> Diagnosis:
    """Try each runtime, or the one named, and run the isolation probe inside it; with Ray, on every node."""
    check_runtime(runtime)
    spec = RunSpec(**choose_executor(executor, ray_address))
    with open_store(home) as store, closing(open_pool(store, spec, {}, Warnings())) as pool:
        found = pool.everywhere(
            diagnose, ["local", "docker"] if runtime == "auto" else [runtime], dict(image_map or {})
        )
    runtimes = {
        f"{name} on {node}" if node else name: checks
        for node, each in found.items()
        for name, checks in each.runtimes.items()
    }
    return Diagnosis(
        ok=bool(found) and all(each.ok for each in found.values()), home=str(store.home), runtimes=runtimes
    )


def gc(
    *,
    older_than: float = 0,
    dry_run: bool = False,
    executor: ExecutorName | None = None,
    ray_address: str | None = None,
    home: PathLike | None = None,
) -> GcResult:
    """Remove the artifacts that no record refers to, and the cached images not used in the last `older_than` days.

    With Ray, the images are those of every node.
    """
    if not (isinstance(older_than, int | float) and 0 <= older_than < math.inf):
        raise InputError(f"--older-than must be a number of days, 0 or more, not {older_than!r}")
    spec, warnings = RunSpec(**choose_executor(executor, ray_address)), Warnings()
    location, used_before = StoreLocation.of(home), time.time() - older_than * _DAY_SEC
    # First, since a store on a full disk does not open.
    swept = [prune_images(location.cache, used_before, warnings, dry_run=dry_run)] if spec.executor != "ray" else []
    with open_store(location) as store:
        try:
            unused = free_artifacts(store, dry_run=dry_run)
        except ArtifactsInUseError as error:
            warnings(f"the artifacts in {store.artifacts.name} are kept, since {error}")
            unused = {}
        if not swept:
            with closing(open_pool(store, spec, {}, warnings)) as pool:
                swept += pool.everywhere(free_images, older_than * _DAY_SEC, dry_run).values()
    return GcResult(
        dry_run=dry_run,
        artifacts=len(unused),
        artifact_bytes=sum(unused.values()),
        layers=sum(each.layers for each in swept),
        engine_images=sum(each.engine_images for each in swept),
        warnings=tuple(warnings),
    )
