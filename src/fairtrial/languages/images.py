"""What Docker's official images are known to contain."""

import re

from fairtrial.languages.registry import collect, merge
from fairtrial.tasks.recipe import full_image_name

_OPERATING_SYSTEMS = ("alpine", "buildpack-deps", "busybox", "debian", "ubuntu")


def is_stock_image(name: str) -> bool:
    """Return whether an image is an official one with only an operating system and a toolchain: nothing of a task."""
    full_name = full_image_name(name)
    match = re.match(r"([^:@]*)[:@]", full_name.rpartition("/")[2])
    if not match or not full_name.startswith("docker.io/library/"):
        return False
    return match[1] in _OPERATING_SYSTEMS or match[1] in collect(lambda language: language.installation.stock_images)


def toolchain_of(name: str) -> str | None:
    """Return the command that an official image exists to provide, such as `cargo` for `rust:1`."""
    match = re.match(r"docker\.io/library/([\w-]+)", full_image_name(name))
    if not match:
        return None
    return merge(lambda language: language.installation.images).get(match[1])
