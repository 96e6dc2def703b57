"""Removing a cache's images: `local`'s layers, and what was built in the engine through it."""

import secrets
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from fairtrial.errors import SandboxError
from fairtrial.locks import lock
from fairtrial.sandbox.local.client import SandboxDaemon
from fairtrial.sandbox.registry import connect_engine
from fairtrial.scratch import FETCHED, IN_USE, LAYERS, TAGS


class PruneResult(NamedTuple):
    layers: int = 0
    engine_images: int = 0


def prune_images(cache: Path, used_before: float, warn: Callable[[str], None], *, dry_run: bool) -> PruneResult:
    if not cache.is_dir():
        return PruneResult()
    try:
        alone = lock(cache / IN_USE, wait=False)
    except BlockingIOError:
        warn(f"the images in {cache} are kept, since another command is using them; try again when it has ended")
        return PruneResult()
    with alone:
        layers, tags = ([e for e in (cache / n).glob("*") if e.stat().st_mtime < used_before] for n in (LAYERS, TAGS))
        if not dry_run:
            _remove_layers(cache, layers)
        try:
            return PruneResult(len(layers), _remove_tags(cache, tags, dry_run) if tags else 0)
        except SandboxError as error:
            warn(f"the engine's images are kept, since {error}")
            return PruneResult(len(layers))


def _remove_layers(cache: Path, layers: list[Path]) -> None:
    """Each loses its name first, so that none is ever found half removed. What killed commands left goes too."""
    if not (cache / "local").is_dir():
        return
    with closing(SandboxDaemon()) as keeper, closing(keeper.channel()) as channel:
        for layer in layers:
            channel.call("publish", str(layer), str(cache / "local" / f"{layer.name}-{secrets.token_hex(4)}"))
        for each in (*cache.glob("local/*"), *cache.glob(f"{FETCHED}/*")):
            channel.call("remove_tree", str(each))


def _remove_tags(cache: Path, marks: list[Path], dry_run: bool) -> int:
    from fairtrial.sandbox.docker.runtime import clear

    with closing(connect_engine(cache)) as engine:
        present = [each for each in marks if engine.has_built(each.name)]
        if dry_run:
            return len(present)
        for abandoned in (cache / "docker").glob("*/"):
            clear(engine, abandoned)
        removed = 0
        for mark in marks:
            with suppress(SandboxError):  # A container, of ours or not, uses it.
                if mark in present:
                    engine.remove_built(mark.name)
                    removed += 1
                mark.unlink()
        return removed
