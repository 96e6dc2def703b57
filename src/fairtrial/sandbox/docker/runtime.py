"""The `docker` runtime."""

import shutil
import tempfile
import threading
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fairtrial.errors import SandboxError
from fairtrial.records.base import fingerprint
from fairtrial.sandbox.base import BUILD_LIMITS, DEFAULT_PATH, Image, SandboxSpec, require_success
from fairtrial.sandbox.disk_space import DiskSpace
from fairtrial.sandbox.docker import relay
from fairtrial.sandbox.docker.engine import ENGINE_ERRORS, Engine, engine_errors
from fairtrial.sandbox.docker.pod import Pod
from fairtrial.sandbox.docker.sandbox import OWNER_LABEL, DockerSandbox
from fairtrial.sandbox.values import Command
from fairtrial.scratch import Scratch
from fairtrial.tasks.recipe import Recipe


class DockerRuntime:
    name = "docker"
    switches_users = True

    def __init__(self, cache: Path, engine: Engine) -> None:
        self._engine = engine
        self.cache = cache
        self._scratch = Scratch(cache / "docker")
        self.scratch = self._scratch.folder
        self._guard = threading.Lock()
        self._sandboxes: set[DockerSandbox] = set()
        self._aborted = False
        for folder in self._scratch.abandoned():
            clear(engine, folder)

    @property
    def shares_host_network(self) -> bool:
        return self._engine.open_network == "host"

    def build(self, recipe: Recipe) -> Image:
        image = self._engine.build(recipe)
        with engine_errors("preparing an image"):
            if not (self._engine.api.inspect_image(image.id).get("Config") or {}).get("Volumes"):
                return image
            return self._as(image, self._engine.tagged(fingerprint("flat", image.id), partial(self._flatten, image)))

    def pin(self, name: str) -> str | None:
        return self._engine.pin(name)

    def _flatten(self, image: Image, tag: str) -> None:
        """Writes to a volume are in no diff, and only an export sheds an image's VOLUME lines."""
        api = self._engine.api
        with closing(self._create(SandboxSpec(image))) as container:
            api.import_image_from_stream(api.export(container.id), *tag.split(":"))

    def derive(self, image: Image, script: str) -> Image:
        def make(tag: str) -> None:
            with closing(self.start(SandboxSpec(image, BUILD_LIMITS))) as sandbox:
                require_success(
                    sandbox.exec(Command(("/bin/sh", "-c", script), env={"PATH": DEFAULT_PATH})), "preparing the image"
                )
                sandbox.commit(tag)

        with engine_errors("preparing an image"):
            return self._as(image, self._engine.tagged(fingerprint(image.id, script), make))

    def layer_archives(self, image: Image) -> list[Path]:
        digests = self._engine.layer_digests(image.info.digest)
        archives = [self.scratch / f"{each.partition(':')[2]}.tar" for each in digests]
        if not all(each.exists() for each in archives):
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                saved = self._engine.saved_layers(image.info.digest, Path(folder))
                for archive, source in dict(zip(archives, saved, strict=True)).items():
                    source.replace(archive)
        return archives

    def _as(self, image: Image, tag: str) -> Image:
        return replace(image, id=self._engine.api.inspect_image(tag)["Id"])

    def _create(self, spec: SandboxSpec) -> DockerSandbox:
        sandbox = (Pod if spec.services else DockerSandbox)(self._engine, spec, self._scratch.token, self._forget)
        with self._guard:
            self._sandboxes.add(sandbox)
        return sandbox

    def _forget(self, sandbox: DockerSandbox) -> None:
        with self._guard:
            self._sandboxes.discard(sandbox)

    def check_room(self) -> None:
        for room in filter(None, (DiskSpace(str(self.cache)), self._engine.room())):
            room.check()

    def start(self, spec: SandboxSpec) -> DockerSandbox:
        sandbox = self._create(relay.fitted(spec, self.cache, self.scratch) if spec.listens else spec)
        try:
            sandbox.start()
            if self._aborted:
                raise SandboxError("the run is being stopped")
        except BaseException:
            sandbox.close()
            raise
        return sandbox

    def abort(self) -> None:
        with self._guard:
            self._aborted = True
            sandboxes = list(self._sandboxes)
        self._engine.abort()
        for sandbox in sandboxes:
            sandbox.interrupt()

    def close(self) -> None:
        self.abort()
        for sandbox in list(self._sandboxes):
            sandbox.close()
        clear(self._engine, self.scratch)
        self._scratch.release()
        self._engine.close()


def clear(engine: Engine, scratch: Path) -> None:
    """Remove the containers of one owner, and only then the folder that says they may exist."""
    api = engine.api
    with suppress(*ENGINE_ERRORS):
        for container in api.containers(all=True, filters=(ours := {"label": f"{OWNER_LABEL}={scratch.name}"})):
            api.remove_container(container["Id"], force=True, v=True)
        for volume in api.volumes(filters=ours)["Volumes"] or ():
            api.remove_volume(volume["Name"], force=True)
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.with_suffix(".lock").unlink(missing_ok=True)
