"""The `local` runtime's image, which is a stack of layers in the cache."""

from dataclasses import dataclass

from fairtrial.sandbox.base import Image
from fairtrial.sandbox.local import host


@dataclass(frozen=True)
class LocalImage(Image):
    """An image whose files are overlay layers, which may lie on top of this machine's system folders."""

    layers: tuple[str, ...] = ()
    """The layers' folders, relative to the cache, bottom first."""
    host_folders: tuple[str, ...] = ()
    """The host folders under the layers. An image that came from an engine has none."""

    def host_fingerprint(self) -> str | None:
        if not self.host_folders:
            return None
        return host.host_key(self.host_folders)


def as_local(image: Image) -> LocalImage:
    """Return the image, after checking that the `local` runtime built it."""
    if not isinstance(image, LocalImage):
        raise TypeError(f"the image {image.id} was not built by the local runtime")
    return image
