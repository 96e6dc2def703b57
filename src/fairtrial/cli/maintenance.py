"""The commands that look after the store and the machines."""

from typing import Annotated

import typer
from typer import Option

from fairtrial.cli.options import STYLE, Executor, ImageMap, Json, RayAddress, Runtime

db = typer.Typer(help="Manage the store.", **STYLE)


def doctor(
    runtime: Runtime = "auto",
    image_map: ImageMap = None,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Say what works here, and probe the isolation."""
    from fairtrial.api import maintenance as api
    from fairtrial.cli import output, progress
    from fairtrial.tasks.recipe import parse_image_map

    with progress.Live():
        images = parse_image_map(image_map or [])
        diagnosis = api.doctor(runtime=runtime, image_map=images, executor=executor, ray_address=ray_address)
    output.show(diagnosis, as_json)
    raise typer.Exit(not diagnosis.ok)


def gc(
    older_than: Annotated[float, Option(metavar="DAYS", help="Keep the images that were used since then.")] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    executor: Executor = None,
    ray_address: RayAddress = None,
    as_json: Json = False,
) -> None:
    """Free cached images and unreferenced artifacts."""
    from fairtrial.api import maintenance as api
    from fairtrial.cli import progress, text
    from fairtrial.records.base import counted

    with progress.Live():
        freed = api.gc(older_than=older_than, dry_run=dry_run, executor=executor, ray_address=ray_address)
    sentence = (
        f"{'Would remove' if dry_run else 'Removed'} {counted(freed.artifacts, 'artifact')}"
        f" ({freed.artifact_bytes / 1e6:,.1f} MB), {counted(freed.layers, 'image layer')}"
        f" and {counted(freed.engine_images, 'image')} of the engine."
    )
    text.say(freed.model_dump(mode="json"), sentence, as_json)


@db.command()
def setup(as_json: Json = False) -> None:
    """Create the store, or bring it up to date."""
    from fairtrial.api import runs as api
    from fairtrial.cli import text
    from fairtrial.store.location import StoreLocation

    home, location = api.setup(), StoreLocation.of(None)
    served = {
        "its records in PostgreSQL": location.database_url,
        f"its artifacts in {location.artifacts_url}": location.artifacts_url,
    }
    parts = " and ".join(name for name, url in served.items() if url)
    text.say({"home": str(home)}, f"The store in {home} is ready{f', with {parts}' * bool(parts)}.", as_json)
