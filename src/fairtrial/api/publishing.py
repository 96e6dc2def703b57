"""Operations that publish results, and check what was published."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from fairtrial.api.arguments import PathLike, find_runs, open_store
from fairtrial.errors import InputError
from fairtrial.publish.delivery.verifying import is_delivery, verify_delivery
from fairtrial.publish.site.building import build_site
from fairtrial.publish.site.verifying import verify_site
from fairtrial.records.report import Cluster
from fairtrial.records.site import Site, Verification


def site(
    runs: str | Sequence[str] = (),
    *,
    output: PathLike,
    title: str = "Results",
    public: bool = False,
    cluster: Cluster = "task",
    home: PathLike | None = None,
) -> Site:
    """Build a static site of these runs, or of all stored runs. The same store always gives the same bytes."""
    if cluster not in get_args(Cluster):
        raise InputError(f'--cluster takes {" or ".join(get_args(Cluster))}; not "{cluster}"')
    with open_store(home) as store:
        stored = store.run_ids()[::-1]
        chosen = set(find_runs(store, runs)) if runs else set(stored)
        if not chosen:
            raise InputError(f"{store.name} has no run yet; try `fairtrial demo`")
        run_ids = [run_id for run_id in stored if run_id in chosen]
        return build_site(store, run_ids, Path(output), title, cluster, is_public=public)


def verify(folder: PathLike) -> Verification:
    """Check every hash of a site or a delivery, and recompute every figure from its records."""
    if is_delivery(Path(folder)):
        return verify_delivery(Path(folder))
    return verify_site(Path(folder))
