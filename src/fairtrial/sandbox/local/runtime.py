"""The `local` runtime: the task's exact image where an engine can supply it, else the host's system folders."""

import itertools
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairtrial.errors import DiskFullError, ImageUnavailableError, PostureError, SandboxError, is_disk_full
from fairtrial.once import Once
from fairtrial.records.base import fingerprint
from fairtrial.records.provenance import ImageInfo
from fairtrial.sandbox.base import BUILD_LIMITS, DEFAULT_PATH, Image, Sandbox, SandboxSpec, require_success
from fairtrial.sandbox.disk_space import DiskSpace
from fairtrial.sandbox.local import host
from fairtrial.sandbox.local.builder import LayerBuilder
from fairtrial.sandbox.local.client import Channel, SandboxDaemon
from fairtrial.sandbox.local.daemon.wire import Plan
from fairtrial.sandbox.local.sandbox import LocalSandbox
from fairtrial.sandbox.values import Command, FileEntry, Spool, is_under
from fairtrial.scratch import LAYERS, Scratch
from fairtrial.tasks.recipe import Recipe, is_stock_image

if TYPE_CHECKING:
    from fairtrial.sandbox.docker.engine import Engine

_HOST_ENV = {"PATH": DEFAULT_PATH, "LANG": "C.UTF-8", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
_SPARE_WARDENS = 16
_MATCHES = 'IFS=; for path in $0; do if [ -e "$path" ]; then readlink -fz "$path"; fi; done'


class LocalRuntime:
    name = "local"

    def __init__(self, cache: Path, engine: "Engine | None" = None, hidden: Sequence[Path] = ()) -> None:
        """`hidden` are host folders that no sandbox may see, should they lie under a system folder."""
        if sys.platform != "linux":
            raise SandboxError("the local runtime needs Linux; use --runtime docker")
        if not (bwrap := shutil.which("bwrap")):
            raise SandboxError("bubblewrap is not installed; install it (Debian: apt install bubblewrap)")
        self._bwrap = bwrap
        self._engine = engine
        self._hidden = [str(each.resolve()) for each in hidden]
        self._keeper = SandboxDaemon()
        self._dead_keepers: list[SandboxDaemon] = []
        self.cache = cache
        (cache / LAYERS).mkdir(parents=True, exist_ok=True, mode=0o700)
        self._scratch = Scratch(cache / "local")
        self.scratch = self._scratch.folder
        self._numbers = itertools.count()
        self._made: Once[None] = Once()
        self._guard = threading.Lock()
        self._channels: set[Channel] = set()
        self._vacated: list[Channel] = []
        self._aborted = False
        for folder in self._scratch.abandoned():
            self._chore("remove_tree", str(folder))
            folder.with_suffix(".lock").unlink(missing_ok=True)

    @property
    def switches_users(self) -> bool:
        return self._keeper.id_count > 1

    @property
    def shares_host_network(self) -> bool:
        return self._pasta is None

    @cached_property
    def _pasta(self) -> str | None:
        """pasta, if it is installed and works here: it needs /dev/net/tun, a default route and a lenient AppArmor."""
        pasta = shutil.which("pasta") if os.access("/dev/net/tun", os.R_OK | os.W_OK) else None
        try:
            if pasta:
                self._start(SandboxSpec(self.host_image(), network=True), pasta).close()
        except PostureError:
            return None
        return pasta

    def build(self, recipe: Recipe) -> Image:
        unavailable = "there is no Docker engine to get it from"
        if self._engine and not recipe.plain:
            try:
                return self._unpacked(self._engine, self._engine.build(recipe))
            except ImageUnavailableError as error:
                if recipe.mapped:
                    raise
                unavailable = str(error)
        elif recipe.mapped:
            raise ImageUnavailableError(f"--image-map names {min(recipe.mapped.values())}, but {unavailable}")
        declared = () if recipe.plain else tuple(recipe.images)
        if recipe.is_in_base or (recipe.prebuilt and not recipe.source and not is_stock_image(declared[0])):
            raise ImageUnavailableError(f"the task's files are in the image {declared[0]}, but {unavailable}")
        recipe = recipe.source or recipe
        writes_system = any(each.verb == "RUN" or "/usr" in each.arguments for each in recipe.instructions)
        image = LayerBuilder(recipe, self.host_image(writable=writes_system), self).build()
        digest = fingerprint(image.id, image.env, image.workdir, image.user, image.entrypoint)
        return replace(image, info=ImageInfo(digest=f"host:{digest}", declared=declared, substitute=not recipe.plain))

    def pin(self, name: str) -> str | None:
        return self._engine.pin(name) if self._engine else None

    def host_image(self, *, writable: bool = False) -> Image:
        folders = host.host_folders()
        key = host.host_key(folders)
        layers = [self._host_layer(fingerprint("base", key), folders, host.HostLayer.base)]
        if writable and os.geteuid() != 0:
            layers.append(self._host_layer(fingerprint("folders", key), folders, host.HostLayer.own_folders))
        info = ImageInfo(digest=f"host:{key}", declared=())
        return Image(fingerprint(layers), info, _HOST_ENV, layers=tuple(layers), host_folders=folders)

    def _host_layer(self, key: str, folders: tuple[str, ...], fill: Callable[[host.HostLayer], None]) -> str:
        def make(layer: str) -> None:
            folder = Path(tempfile.mkdtemp(dir=self.scratch))
            try:
                fill(host.HostLayer(folder, folders))
            except OSError as error:
                raise (DiskFullError if is_disk_full(error) else SandboxError)(
                    f"cannot make a layer in {self.cache} ({error}); set FAIRTRIAL_CACHE to a folder on a local disk"
                ) from error
            self._chore("publish", str(folder), str(self.cache / layer))

        return self._layer(key, make)

    def _layer(self, key: str, make: Callable[[str], None]) -> str:
        """Owners on disk depend on the id mapping, so that is part of the name."""
        layer = f"{LAYERS}/{fingerprint(key, os.geteuid(), self._keeper.id_count)[:20]}"
        if not (self.cache / layer).is_dir():
            self._made.get(layer, lambda: make(layer))
        os.utime(self.cache / layer)
        return layer

    def _unpacked(self, engine: "Engine", image: Image) -> Image:
        digests = engine.layer_digests(image.id)
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            saved: list[Path] = []

            def unpack(index: int, layer: str) -> None:
                saved[:] = saved or engine.saved_layers(image.id, Path(folder))
                staging = tempfile.mkdtemp(dir=self.scratch)
                self._chore("unpack_layer", str(saved[index]), staging, str(self.cache / layer), self._keeper.id_count)

            layers = [self._layer(digest, partial(unpack, index)) for index, digest in enumerate(digests)]
        # An overlay refuses one folder twice, and the upper of two equal layers hides the lower.
        return replace(image, layers=tuple(reversed(dict.fromkeys(reversed(layers)))))

    def extend(self, image: Image, key: object, step: Callable[[Sandbox], object], *, network: bool = False) -> Image:
        def make(layer: str) -> None:
            with closing(self.start(SandboxSpec(image, BUILD_LIMITS, network))) as sandbox:
                step(sandbox)
                sandbox.commit(layer)

        identity = fingerprint(image.id, key)
        return replace(image, id=identity, layers=(*image.layers, self._layer(identity, make)))

    def derive(self, image: Image, script: str) -> Image:
        command = Command(("/bin/sh", "-c", script), env={"PATH": DEFAULT_PATH})
        return self.extend(image, script, lambda sandbox: require_success(sandbox.exec(command), "preparing the image"))

    def layer_archives(self, image: Image) -> list[Path]:
        def pack(layer: str) -> None:
            self._chore("pack_layer", str(self.cache / layer), image.host_folders, str(archives[layer]))

        own = image.layers[:1] if image.host_folders else ()
        archives = {each: self.scratch / f"{Path(each).name}.tar" for each in image.layers if each not in own}
        for layer, archive in archives.items():
            self._made.get(archive, partial(pack, layer))
        return list(archives.values())

    def read(self, image: Image, pattern: str) -> list[list[FileEntry]]:
        with closing(self.start(SandboxSpec(image))) as sandbox:
            found = sandbox.exec(Command(("/bin/sh", "-c", _MATCHES, pattern), env={"PATH": DEFAULT_PATH})).output
            return [sandbox.read([path], self.spool(), deep=True) for path in os.fsdecode(found).split("\0")[:-1]]

    def spool(self) -> Spool:
        return Spool(tempfile.mkdtemp(dir=self.scratch), BUILD_LIMITS.disk_mb << 20, sys.maxsize)

    def check_room(self) -> None:
        DiskSpace(str(self.cache)).check()

    def start(self, spec: SandboxSpec) -> LocalSandbox:
        if spec.services:
            raise PostureError("a task with several services needs --runtime docker")
        return self._start(spec, self._pasta if spec.network or spec.network_changes else None)

    def _start(self, spec: SandboxSpec, pasta: str | None) -> LocalSandbox:
        shown = [p for p in self._hidden if any(is_under(p, folder) for folder in spec.image.host_folders)]
        hidden = [p for p in shown if not any(p != other and is_under(p, other) for other in (*shown, *host.EMPTIED))]
        plan = Plan(
            cache=str(self.cache),
            folder=f"{self.scratch.relative_to(self.cache)}/{next(self._numbers)}",
            layers=spec.image.layers,
            host_folders=spec.image.host_folders,
            hidden=tuple(sorted({path for path in hidden if os.path.isdir(path)})),
            bwrap=self._bwrap,
            pasta=pasta,
            network=spec.network,
            single_id=not self.switches_users,
            open_root=spec.open_root,
            writable=spec.writable,
            mounts={place: str(folder) for place, folder in spec.mounts.items()},
            **spec.limits.model_dump(),
        )
        return LocalSandbox(self._used_channel() or self._channel(), plan, spec.limits, self._vacate)

    def _channel(self) -> Channel:
        with self._guard:
            if self._aborted:
                raise SandboxError("the run is being stopped")
            if not self._keeper.is_alive:  # Its wardens go on without it.
                self._dead_keepers.append(self._keeper)
                self._keeper = SandboxDaemon()
            channel = self._keeper.channel()
            self._channels.add(channel)
            return channel

    def _used_channel(self) -> Channel | None:
        """A new warden spends milliseconds on copying the keeper's pages."""
        with self._guard:
            for channel in [] if self._aborted else list(self._vacated):
                try:
                    if channel.is_vacant():
                        self._vacated.remove(channel)
                        return channel
                except SandboxError:
                    self._vacated.remove(channel)
        return None

    def _vacate(self, channel: Channel) -> None:
        if len(self._vacated) < _SPARE_WARDENS and channel.vacate():
            with self._guard:
                self._vacated.append(channel)
        else:
            self._release(channel)

    def _release(self, channel: Channel) -> None:
        with self._guard:
            self._channels.discard(channel)
        channel.close()

    def _chore(self, name: str, *arguments: Any) -> None:
        channel = self._channel()
        try:
            channel.call(name, *arguments)
        finally:
            self._release(channel)

    def abort(self) -> None:
        with self._guard:
            self._aborted = True
            for channel in self._channels:
                channel.hang_up()
        if self._engine:
            self._engine.abort()

    def close(self) -> None:
        self.abort()
        for channel in list(self._channels):
            self._release(channel)
        with suppress(SandboxError), closing(self._keeper.channel()) as channel:
            channel.call("remove_tree", str(self.scratch))
        for keeper in (self._keeper, *self._dead_keepers):
            keeper.close()
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._scratch.release()
        if self._engine:
            self._engine.close()
