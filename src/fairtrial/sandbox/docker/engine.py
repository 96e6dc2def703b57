"""Images on a Docker engine: pulling, building and reading them. Both runtimes get exact images here."""

import base64
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, cast

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env

from fairtrial.errors import DiskFullError, ImageUnavailableError, SandboxError, TaskError
from fairtrial.once import Once
from fairtrial.records.base import fingerprint
from fairtrial.records.provenance import ImageInfo
from fairtrial.sandbox.base import DEFAULT_PATH, Image, last_lines
from fairtrial.sandbox.disk_space import DiskSpace
from fairtrial.tasks.recipe import Recipe

REPOSITORY = "fairtrial-env"
ENGINE_ERRORS = (DockerException, OSError, urllib3.exceptions.HTTPError)
_CALL_TIMEOUT_SEC = 600


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        detail = error.explanation if isinstance(error, APIError) else error
        kind = DiskFullError if "no space left on device" in str(detail).lower() else SandboxError
        raise kind(f"the Docker engine failed while {doing}: {detail}") from error


class Engine:
    def __init__(self, address: str, marks: Path) -> None:
        """`marks` gets an empty file for each tag that is used, so that `gc` knows which are this cache's."""
        self.address = address
        self._marks = marks
        self._guard = threading.Lock()
        self._interrupts: set[Callable[[], None]] = set()
        self._aborted = False
        self._made: Once[None] = Once()
        try:
            self._options = kwargs_from_env(environment={**os.environ, "DOCKER_HOST": address})
            self.api: Any = docker.APIClient(**self._options, timeout=_CALL_TIMEOUT_SEC, max_pool_size=64)
            self.info: dict[str, Any] = self.api.info()
        except ENGINE_ERRORS as error:
            raise SandboxError(f"no Docker engine answers at {address}; start it, or correct DOCKER_HOST") from error

    @cached_property
    def open_network(self) -> str:
        """What a container that is allowed a network joins. An engine can run without its bridge."""
        with engine_errors("listing networks"):
            names = {each["Name"] for each in self.api.networks()}
        return next((name for name in ("bridge", "podman") if name in names), "host")

    def room(self) -> DiskSpace | None:
        """On the engine's disk, if that is one of this machine's."""
        folder = self.info.get("DockerRootDir") or ""
        return DiskSpace(folder) if self.address.startswith("unix://") and os.path.isdir(folder) else None

    def build(self, recipe: Recipe) -> Image:
        with engine_errors("building an image"):
            for name in recipe.images.values():
                self._made.get(name, partial(self._pull, name, recipe.timeout_sec))
            reference = self._reference(recipe, partial(self.tagged, make=partial(self._build, recipe)))
            details = self.api.inspect_image(reference)
        config = details.get("Config") or {}
        return Image(
            id=details["Id"],
            info=ImageInfo(digest=details["Id"], declared=tuple(recipe.images), mapped=recipe.mapped),
            env={"PATH": DEFAULT_PATH, **dict(each.partition("=")[::2] for each in config.get("Env") or [])},
            workdir=config.get("WorkingDir") or "/",
            user=config.get("User") or "",
            entrypoint=tuple(config.get("Entrypoint") or ()),
        )

    def built(self, recipe: Recipe) -> str | None:
        """The id that `build` would give now, if it would have nothing to pull or build."""
        with engine_errors("inspecting an image"), suppress(NotFound):
            return str(self.api.inspect_image(self._reference(recipe, _tag))["Id"])
        return None

    def pin(self, name: str) -> str | None:
        with engine_errors("inspecting an image"), suppress(NotFound):
            details = self.api.inspect_image(name)
            return str(next(iter(details.get("RepoDigests") or ()), details["Id"]))
        return None

    def _reference(self, recipe: Recipe, tag: Callable[[str], str]) -> str:
        bases = [str(self.api.inspect_image(name)["Id"]) for name in recipe.images.values()]
        return bases[0] if recipe.prebuilt and len(recipe.instructions) == 1 else tag(fingerprint(recipe.key, bases))

    def tagged(self, key: str, make: Callable[[str], None]) -> str:
        """The tag for a cache key, made if the engine lacks it."""
        tag = _tag(key)
        self._marks.mkdir(exist_ok=True)
        (self._marks / tag.partition(":")[2]).touch()
        self._made.get(tag, lambda: None if self._has(tag) else make(tag))
        return tag

    def has_built(self, mark: str) -> bool:
        with engine_errors("inspecting an image"):
            return self._has(_tag(mark))

    def remove_built(self, mark: str) -> None:
        """With those of its parents that have no name."""
        with engine_errors("removing an image"):
            self.api.remove_image(_tag(mark))

    def _has(self, name: str) -> bool:
        try:
            self.api.inspect_image(name)
        except NotFound:
            return False
        except APIError as error:
            if error.is_client_error():
                raise TaskError(f'"{name}" is not the name of an image: {error.explanation}') from error
            raise
        return True

    def _pull(self, name: str, timeout_sec: float) -> None:
        if self._has(name):
            return
        try:
            with self._interruptible(timeout_sec) as api:
                problems = [each["error"] for each in api.pull(name, stream=True, decode=True) if "error" in each]
        except APIError as error:
            problems = [error.explanation]
        except TimeoutError:
            problems = [f"it took over {timeout_sec:g} s"]
        if problems:
            raise ImageUnavailableError(
                f"the image {name} cannot be pulled ({problems[0]}); load it into the engine, or use --image-map"
            )

    def _build(self, recipe: Recipe, tag: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "Dockerfile")
            file.write_text(recipe.text, encoding="utf-8")
            context = str(recipe.context or folder)
            build = self._build_with_cli if _needs_buildkit(recipe) else self._build_with_api
            try:
                problem = build(context, file, tag, recipe.timeout_sec)
            except TimeoutError:
                problem = f"it took longer than build_timeout_sec ({recipe.timeout_sec:g} s)"
        if problem and (room := self.room()):
            room.check()
        if problem:
            raise TaskError(f"the image does not build: {last_lines(problem)}")

    def _build_with_api(self, context: str, file: Path, tag: str, timeout_sec: float) -> str | None:
        log = io.StringIO()
        network = "host" if self.open_network == "host" else None
        try:
            with self._interruptible(timeout_sec) as api:
                options = {"rm": True, "forcerm": True, "decode": True, "network_mode": network}
                for event in api.build(path=context, dockerfile=str(file), tag=tag, **options):
                    log.write(event.get("stream", ""))
                    if "error" in event:
                        return f"{log.getvalue()}{event['error']}"
        except APIError as error:
            if not error.is_client_error():
                raise
            return str(error.explanation)
        return None

    def _build_with_cli(self, context: str, file: Path, tag: str, timeout_sec: float) -> str | None:
        """BuildKit talks back to its client, which only the `docker` program implements."""
        if not (program := shutil.which("docker")):
            raise ImageUnavailableError("the Dockerfile needs BuildKit; install the docker program with buildx")
        network = ["--network", "host"] if self.open_network == "host" else []
        command = [program, "build", "--progress=plain", *network, "-f", str(file), "-t", tag, context]
        env = {**os.environ, "DOCKER_HOST": self.address, "DOCKER_BUILDKIT": "1"}
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=env) as process,
            self._ended_by(process.terminate, timeout_sec),
        ):
            output = process.communicate()[0].decode(errors="replace")
        if process.returncode and "buildx component is missing" in output:
            raise ImageUnavailableError("the Dockerfile needs BuildKit; install docker's buildx plugin")
        return f"{output}\n" if process.returncode else None

    def layer_digests(self, image_id: str) -> list[str]:
        with engine_errors("inspecting an image"):
            return list(self.api.inspect_image(image_id)["RootFS"]["Layers"])

    def url(self, route: str) -> str:
        return f"{self.api.base_url}/v{self.api.api_version}/{route}"

    def stat(self, container: str, path: str) -> dict[str, Any]:
        response = self.api.head(self.url(f"containers/{container}/archive"), params={"path": os.fsencode(path)})
        if response.status_code == 404:
            raise FileNotFoundError(path)
        response.raise_for_status()
        return dict(json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"])))

    def saved_layers(self, image_id: str, folder: Path) -> list[Path]:
        """Fetch an image, and return its layer archives, bottom first."""
        files: dict[str, Path] = {}
        links: dict[str, str] = {}
        with (
            engine_errors("saving an image"),
            self.stream(f"images/{image_id}/get") as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 20) as archive,
        ):
            for member in archive:
                if member.issym():
                    links[member.name] = os.path.normpath(os.path.join(os.path.dirname(member.name), member.linkname))
                elif member.isfile() and (content := archive.extractfile(member)):
                    files[member.name] = folder / str(len(files))
                    with files[member.name].open("wb") as file:
                        shutil.copyfileobj(content, file, 1 << 20)
        return [files[links.get(name, name)] for name in json.loads(files["manifest.json"].read_bytes())[0]["Layers"]]

    @contextmanager
    def stream(self, route: str, **query: bytes) -> Iterator[IO[bytes]]:
        """A download that can be dropped half way, which the SDK's own cannot."""
        options = {"headers": {"Accept-Encoding": "identity"}, "stream": True, "timeout": _CALL_TIMEOUT_SEC}
        with self.api.get(self.url(route), params=query, **options) as response:
            if not response.ok:
                if response.status_code == 404 or "not a directory" in response.text:
                    raise FileNotFoundError(response.text.strip())
                raise DockerException(response.text.strip())
            with self._ended_by(partial(_hang_up, response), None):
                yield cast(IO[bytes], response.raw)

    @contextmanager
    def _interruptible(self, timeout_sec: float) -> Iterator[Any]:
        """A client whose calls end at a deadline or on abort. The engine drops work that nobody waits for."""
        responses: list[requests.Response] = []

        def hang_up() -> None:
            for response in responses:
                _hang_up(response)

        with closing(docker.APIClient(**self._options, version=self.api.api_version)) as api:
            api.hooks["response"].append(lambda response, **_: responses.append(response))
            try:
                with self._ended_by(hang_up, timeout_sec):
                    yield api
            finally:
                for response in responses:
                    response.close()

    @contextmanager
    def _ended_by(self, interrupt: Callable[[], None], timeout_sec: float | None) -> Iterator[None]:
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            interrupt()

        timer = threading.Timer(timeout_sec or 0, expire)
        timer.daemon = True
        with self._guard:
            self._interrupts.add(interrupt)
        try:
            if self._aborted:
                interrupt()
            else:
                if timeout_sec:
                    timer.start()
                yield
        except ENGINE_ERRORS:
            if not expired.is_set():
                raise
        finally:
            timer.cancel()
            with self._guard:
                self._interrupts.discard(interrupt)
        if self._aborted:
            raise SandboxError("the run is being stopped")
        if expired.is_set():
            raise TimeoutError

    def abort(self) -> None:
        with self._guard:
            self._aborted = True
            for interrupt in self._interrupts:
                interrupt()

    def close(self) -> None:
        self.api.close()


def _tag(key: str) -> str:
    return f"{REPOSITORY}:{key[:32]}"


def _hang_up(response: requests.Response) -> None:
    with suppress(ValueError, RuntimeError, OSError):  # It has ended by itself.
        response.raw.shutdown()


def _needs_buildkit(recipe: Recipe) -> bool:
    classic_flags = {"from", "chown", "platform", "interval", "timeout", "retries", "start-period"}
    return any(
        each.heredocs or {name for name, _ in each.flags} - classic_flags or "TARGETARCH" in each.arguments
        for each in recipe.instructions
    )
