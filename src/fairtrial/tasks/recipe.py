"""What to build for a task: every layout becomes a Dockerfile and a context."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fairtrial.errors import InputError
from fairtrial.records.base import fingerprint
from fairtrial.tasks import dockerfile
from fairtrial.tasks.config import EnvironmentConfig
from fairtrial.tasks.dockerfile import Instruction
from fairtrial.tasks.task import Task
from fairtrial.tasks.text import read_text

PLAIN_IMAGE = "python:3.12-bookworm"
PLAIN_WORKDIR = "/app"
_TOOLCHAINS = {
    **{name: name for name in "elixir gcc gradle julia node perl php ruby swift".split()},
    "golang": "go",
    "haskell": "ghc",
    "maven": "mvn",
    "python": "python3",
    "r-base": "R",
    "rust": "cargo",
    **dict.fromkeys(("amazoncorretto", "eclipse-temurin", "openjdk"), "java"),
}


@dataclass(frozen=True)
class Recipe:
    instructions: tuple[Instruction, ...]
    context: Path | None
    context_hash: str
    images: Mapping[str, str]
    """Each image that the instructions named, and what stands for it after `--image-map`."""
    timeout_sec: float
    directives: str = ""
    plain: bool = False
    """The task names no image: its `environment/` is only a workspace."""
    prebuilt: bool = False
    source: "Recipe | None" = None
    """The Dockerfile that a prebuilt image says it came from."""

    @property
    def text(self) -> str:
        return self.directives + "".join(f"{each}\n" for each in self.instructions)

    @property
    def key(self) -> str:
        return fingerprint(self.text, self.context_hash if self.context else None)

    @property
    def mapped(self) -> dict[str, str]:
        return {name: actual for name, actual in self.images.items() if name != actual}


@dataclass(frozen=True)
class Recipes:
    """The recipes of one task. `hashes` holds the content hashes of its `environment` and `tests` folders."""

    task: Task
    hashes: Mapping[str, str]
    image_map: Mapping[str, str]
    force_build: bool = False

    def agent(self) -> Recipe:
        config = self.task.config.environment
        folder = self.task.folder / "environment"
        if (folder / "Dockerfile").is_file():
            return self._built_or_prebuilt("environment", config)
        workdir = config.workdir or (None if config.docker_image else PLAIN_WORKDIR)
        has_files = folder.is_dir() and any(folder.iterdir())
        text = f"FROM {config.docker_image or PLAIN_IMAGE}\n"
        text += f"WORKDIR {json.dumps(workdir, ensure_ascii=False)}\n" if workdir else ""
        text += "COPY . ./\n" if has_files else ""
        return self._recipe(text, "environment" if has_files else None, config, prebuilt=bool(config.docker_image))

    def verifier(self) -> Recipe | None:
        """The image of a separate verifier that has one of its own."""
        config = self.task.config
        if not config.verifier.separate:
            return None
        own = config.verifier.environment or config.environment.model_copy(update={"docker_image": None})
        if (self.task.folder / "tests/Dockerfile").is_file():
            return self._built_or_prebuilt("tests", own)
        return self._recipe(f"FROM {own.docker_image}\n", None, own, prebuilt=True) if own.docker_image else None

    def _built_or_prebuilt(self, folder: str, config: EnvironmentConfig) -> Recipe:
        built = self._recipe(read_text(self.task.folder / folder / "Dockerfile"), folder, config, written=True)
        if not config.docker_image or self.force_build:
            return built
        return self._recipe(f"FROM {config.docker_image}\n", None, config, prebuilt=True, source=built)

    def _recipe(
        self,
        text: str,
        folder: str | None,
        config: EnvironmentConfig,
        *,
        written: bool = False,
        prebuilt: bool = False,
        source: Recipe | None = None,
    ) -> Recipe:
        instructions, images = dockerfile.swap_images(
            dockerfile.parse(text), lambda name: mapped_image(name, self.image_map)
        )
        syntax = re.match(r"#\s*syntax\s*=\s*(\S+)", text, re.IGNORECASE)
        return Recipe(
            instructions=tuple(instructions),
            context=self.task.folder / folder if folder else None,
            context_hash=self.hashes[folder] if folder else "",
            images=images,
            timeout_sec=config.build_timeout_sec,
            directives=f"# syntax={mapped_image(syntax[1], self.image_map)}\n" if syntax else "",
            plain=not written and not prebuilt,
            prebuilt=prebuilt,
            source=source,
        )


def parse_image_map(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if not re.fullmatch(r"[^\s=]+=[^\s=]+", pair):
            raise InputError(f"--image-map {pair}: write it as FROM=TO, such as python:3.12=mirror.example/python:3.12")
    return dict(pair.split("=") for pair in pairs)


def mapped_image(name: str, image_map: Mapping[str, str]) -> str:
    """The most specific entry wins: the whole reference, it without its digest, then the longest `prefix*`."""
    table = {_full_name(source): target for source, target in image_map.items()}
    full = _full_name(name)
    for candidate in (full, _full_name(name.partition("@")[0])):
        if candidate in table:
            return table[candidate]
    for pattern in sorted((each for each in table if each.endswith("*")), key=len, reverse=True):
        if full.startswith(pattern[:-1]):
            return table[pattern].replace("*", full[len(pattern) - 1 :])
    return name


def is_stock_image(name: str) -> bool:
    """One of Docker's official images: an operating system and a toolchain, with nothing of a task in it."""
    return _full_name(name).startswith("docker.io/library/") and bool(
        re.match(
            r"(alpine|bash|buildpack-deps|busybox|debian|gcc|golang|node|perl|php|python|ruby|rust|ubuntu)[:@]",
            _full_name(name).rpartition("/")[2],
        )
    )


def toolchain_of(name: str) -> str | None:
    """The command that one of Docker's official images is named for."""
    match = re.match(r"docker\.io/library/([\w-]+)", _full_name(name))
    return _TOOLCHAINS.get(match[1]) if match else None


def _full_name(name: str) -> str:
    if name == "*":
        return name
    first, slash, _ = name.partition("/")
    if not slash or not ("." in first or ":" in first or first == "localhost"):
        name = f"docker.io/{name}"
    if re.fullmatch(r"docker\.io/[^/*][^/]*", name):
        name = name.replace("/", "/library/")
    return name if re.search(r"[:@*][^/]*$", name) else f"{name}:latest"
