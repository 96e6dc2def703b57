"""Running a Dockerfile's steps with no engine. Each step that writes is a cached layer."""

import posixpath
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from fairtrial.errors import ImageUnavailableError, TaskError
from fairtrial.records.base import fingerprint
from fairtrial.sandbox.accounts import Accounts
from fairtrial.sandbox.base import Image, Sandbox, require_success
from fairtrial.sandbox.disk_cache import cached_on_disk
from fairtrial.sandbox.local.copying import Copier, Sources
from fairtrial.sandbox.values import Command, FileEntry, Spool
from fairtrial.tasks.dockerfile import Instruction, word, words
from fairtrial.tasks.recipe import Recipe

_WITHOUT_EFFECT = frozenset({"CMD", "EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "ONBUILD", "STOPSIGNAL", "VOLUME"})


class Layers(Protocol):
    cache: Path

    def extend(
        self, image: Image, key: object, step: Callable[[Sandbox], object], *, network: bool = False
    ) -> Image: ...

    def read(self, image: Image, pattern: str) -> list[list[FileEntry]]:
        """For each path that matches a shell pattern, its entries."""

    def spool(self) -> Spool: ...


@dataclass
class _Stage:
    image: Image
    arguments: dict[str, str] = field(default_factory=dict)
    shell: tuple[str, ...] = ("/bin/sh", "-c")


class LayerBuilder:
    def __init__(self, recipe: Recipe, base: Image, layers: Layers) -> None:
        self._recipe = recipe
        self._layers = layers
        self._base = base
        self._deadline = time.monotonic() + recipe.timeout_sec
        self._outer = self._stage = _Stage(replace(base, env={}))
        self._stages: dict[str, _Stage] = {}
        self._count = 0

    def build(self) -> Image:
        for instruction in self._recipe.instructions:
            where = f"Dockerfile line {instruction.line} ({str(instruction).splitlines()[0][:80]})"
            handler = getattr(self, f"_on_{instruction.verb.lower()}", None)
            if not handler and instruction.verb not in _WITHOUT_EFFECT:
                raise TaskError(f"{where}: unknown instruction")
            if self._stage is self._outer and instruction.verb not in ("ARG", "FROM"):
                raise TaskError(f"{where}: it comes before any FROM")
            try:
                if handler:
                    handler(instruction)
            except (TaskError, ValueError) as error:
                raise TaskError(f"{where}: {error}") from error
        if self._stage is self._outer:
            raise TaskError("the Dockerfile has no FROM")
        return self._stage.image

    @property
    def _variables(self) -> dict[str, str]:
        return {**self._stage.arguments, **self._stage.image.env}

    def _set(self, **changes: object) -> None:
        self._stage.image = replace(self._stage.image, **changes)  # type: ignore[arg-type]

    def _on_from(self, instruction: Instruction) -> None:
        base, *rest = instruction.arguments.split()
        parent = self._stages.get(base.lower())
        self._stage = _Stage(parent.image, shell=parent.shell) if parent else _Stage(self._base)
        self._stages |= dict.fromkeys([str(self._count), *(name.lower() for name in rest[-1:])], self._stage)
        self._count += 1

    def _on_arg(self, instruction: Instruction) -> None:
        for pair in words(instruction.arguments, self._variables):
            name, has_default, default = pair.partition("=")
            if has_default or name in self._outer.arguments:
                self._stage.arguments[name] = default if has_default else self._outer.arguments[name]

    def _on_env(self, instruction: Instruction) -> None:
        name, *value = instruction.arguments.split(maxsplit=1)
        if "=" in name:
            pairs = dict(pair.partition("=")[::2] for pair in words(instruction.arguments, self._variables))
        else:
            pairs = {name: word("".join(value), self._variables)}
        self._set(env={**self._stage.image.env, **pairs})

    def _on_user(self, instruction: Instruction) -> None:
        self._set(user=word(instruction.arguments, self._variables))

    def _on_shell(self, instruction: Instruction) -> None:
        if not (shell := instruction.as_list()):
            raise TaskError("SHELL takes a JSON list")
        self._stage.shell = tuple(shell)

    def _on_entrypoint(self, instruction: Instruction) -> None:
        argv = instruction.as_list()
        self._set(entrypoint=(*self._stage.shell, instruction.arguments) if argv is None else tuple(argv))

    def _on_workdir(self, instruction: Instruction) -> None:
        image = self._stage.image
        workdir = posixpath.normpath(posixpath.join(image.workdir, word(instruction.arguments, self._variables)))

        def make(sandbox: Sandbox) -> None:
            if not sandbox.read([workdir], self._layers.spool()):
                user = self._accounts(sandbox).user(image.user)
                sandbox.write([FileEntry(workdir, "dir", 0o755, user.uid, user.gid)])

        self._stage.image = replace(self._layers.extend(image, ("WORKDIR", workdir, image.user), make), workdir=workdir)

    def _on_run(self, instruction: Instruction) -> None:
        for name, value in instruction.flags:
            if name != "network" and not (name == "mount" and "type=cache" in value):
                raise ImageUnavailableError(
                    f"RUN --{name}={value} needs a Docker engine; start one, or set DOCKER_HOST"
                )
        image, env = self._stage.image, self._variables
        argv = tuple(instruction.as_list() or (*self._stage.shell, self._script(instruction)))

        def run(sandbox: Sandbox) -> None:
            user = self._accounts(sandbox).user(image.user)
            seconds = max(0, self._deadline - time.monotonic())
            require_success(sandbox.exec(Command(argv, user, image.workdir, {"HOME": user.home, **env}, seconds)), "it")

        key = ("RUN", argv, env, image.user, image.workdir)
        self._stage.image = self._layers.extend(image, key, run, network=instruction.flag("network") != "none")

    @staticmethod
    def _script(instruction: Instruction) -> str:
        if len(instruction.heredocs) != 1 or len(instruction.arguments.split()) > 1:
            return f"{instruction.arguments}{instruction.heredoc_text()}\n"
        body = instruction.heredocs[0].body
        if not body.startswith("#!"):
            return body
        return f'f=$(mktemp); printf %s {shlex.quote(body)} >"$f"; chmod +x "$f"; "$f"; s=$?; rm "$f"; exit $s'

    def _on_copy(self, instruction: Instruction) -> None:
        image, variables = self._stage.image, self._variables
        sources = Sources(instruction, variables, self._recipe.context)
        if (origin := instruction.flag("from")) is None:
            copied = ("copied", self._recipe.key, str(instruction), variables)
            find, identity = (
                sources.in_context,
                cached_on_disk(self._layers.cache, copied, lambda: sources.context_hash().encode()).decode(),
            )
        elif stage := self._stages.get(origin.lower()):
            find, identity = (lambda pattern: self._layers.read(stage.image, pattern)), stage.image.id
        else:
            raise ImageUnavailableError(f"COPY --from={origin} needs that image; start a Docker engine that can get it")

        def copy(sandbox: Sandbox) -> None:
            owner = word(instruction.flag("chown") or "", variables)
            user = self._accounts(sandbox).user(f"{owner}:{owner}" if owner.isdigit() else owner) if owner else None
            mode = int(word(chmod, variables), 8) if (chmod := instruction.flag("chmod")) else None
            Copier(sandbox, sources, find, user, mode).copy_to(image.workdir)

        key = fingerprint(str(instruction), variables, image.workdir, identity)
        self._stage.image = self._layers.extend(image, key, copy)

    _on_add = _on_copy

    def _accounts(self, sandbox: Sandbox) -> Accounts:
        files = sandbox.read(["/etc/passwd", "/etc/group"], self._layers.spool())
        texts = {each.path: each.read().decode(errors="replace") for each in files if each.kind == "file"}
        return Accounts(texts.get("/etc/passwd", ""), texts.get("/etc/group", ""))
