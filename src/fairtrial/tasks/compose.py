"""A task's `docker-compose.yaml`. Keys are allowed by name, so that none can undo the posture unseen."""

import graphlib
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from fairtrial.errors import InputError
from fairtrial.tasks.interpolation import Interpolator, environment_of, read_env_file
from fairtrial.tasks.text import read_text

FILE, MAIN = "docker-compose.yaml", "main"
_OF_NO_EFFECT = frozenset(
    "cpus deploy init labels logging mem_limit memswap_limit platform pull_policy read_only restart"
    " shm_size stdin_open stop_grace_period stop_signal tty ulimits cap_drop".split()
)
_HARMLESS = {"privileged": False, "cap_add": [], "security_opt": ["no-new-privileges:true"], "ipc": "private"}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | dict) else [value]


def _keyed(value: Any) -> Any:
    return {each: {} for each in value} if isinstance(value, list) else {k: v or {} for k, v in dict(value).items()}


def _seconds(value: Any) -> float:
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([\d.]+)(ms|us|[hms])", str(value)))


def _mount(value: Any) -> Any:
    if not isinstance(value, str):
        return {name: each for name, each in dict(value).items() if name not in ("bind", "volume", "tmpfs")}
    source, target, mode = [*value.split(":"), ""][:3] if ":" in value else (None, value, "")
    kind = "bind" if source and source.startswith(("/", ".", "~")) else "volume"
    return {"type": kind, "source": source, "target": target, "read_only": "ro" in (mode or "").split(",")}


Words = Annotated[list[str], BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value)]
Keyed = Annotated[dict[str, dict[str, Any]], BeforeValidator(_keyed)]
Table = Annotated[dict[str, str], BeforeValidator(environment_of)]
Duration = Annotated[float, BeforeValidator(_seconds)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Build(_Strict):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: Table = {}
    target: str | None = None


class Health(_Strict):
    test: Annotated[list[str], BeforeValidator(lambda v: ["CMD-SHELL", v] if isinstance(v, str) else v)] = []
    interval: Duration = 30
    timeout: Duration = 30
    start_period: Duration = 0
    start_interval: Duration = 5
    retries: int = 3
    disable: bool = False

    @property
    def argv(self) -> list[str]:
        kind, *rest = self.test or ["NONE"]
        return [] if self.disable or kind == "NONE" else ["/bin/sh", "-c", *rest] if kind == "CMD-SHELL" else rest


class Mount(_Strict):
    type: Literal["bind", "volume", "tmpfs"] = "volume"
    source: str | None = None
    target: str
    read_only: bool = False


class Service(_Strict):
    image: str | None = None
    build: Annotated[Build | None, BeforeValidator(lambda v: {"context": v} if isinstance(v, str) else v)] = None
    command: Words | None = None
    entrypoint: Words | None = None
    environment: Table = {}
    env_file: Annotated[list[str], BeforeValidator(_listed)] = []
    working_dir: str | None = None
    user: str | None = None
    hostname: str | None = None
    container_name: str | None = None
    links: list[str] = []
    healthcheck: Health | None = None
    depends_on: Keyed = {}
    networks: Keyed = {}
    network_mode: Literal["none"] | None = None
    expose: list[str] = []
    ports: list[str | dict[str, Any]] = []
    volumes: list[Annotated[Mount, BeforeValidator(_mount)]] = []
    tmpfs: Annotated[list[str], BeforeValidator(_listed)] = []

    @property
    def aliases(self) -> list[str]:
        """Every name leads to the one loopback, so those that it gives to others count too."""
        names = [self.hostname, self.container_name, *(each.partition(":")[2] for each in self.links)]
        return [*filter(None, names), *(str(a) for each in self.networks.values() for a in each.get("aliases", ()))]

    @property
    def own_ports(self) -> set[str]:
        written = (str(each.get("target")) if isinstance(each, dict) else each for each in (*self.expose, *self.ports))
        return {each.rpartition(":")[2].removesuffix("/tcp") for each in written}


@dataclass(frozen=True)
class ComposeFile:
    folder: Path
    main: Service
    sidecars: Mapping[str, Service]
    """Each after those that it depends on."""
    is_offline: bool

    def place(self, written: str) -> Path:
        return _place(self.folder, written)


def _place(folder: Path, written: str) -> Path:
    path = (folder / written).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.exists():
        raise InputError(f"{written} is not in {folder.name}/, and no other host path may reach a service")
    return path


def load_composition(folder: Path, variables: Mapping[str, str]) -> ComposeFile | None:
    if not (path := folder / FILE).exists():
        return None
    import yaml

    try:
        own = read_env_file(folder / ".env") if (folder / ".env").is_file() else {}
        document = Interpolator({**own, **variables}).document(yaml.safe_load(read_text(path)))
        composition = _composition(folder, document)
        if refusal := next(_refusals(composition), None):
            raise InputError(refusal)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path} ')}") from error
    except (yaml.YAMLError, RecursionError, TypeError, ValueError, AttributeError, LookupError) as error:
        raise InputError(f"{path} is not a valid compose file: {' '.join(str(error).split())}") from error
    return composition


def _composition(folder: Path, document: Any) -> ComposeFile:
    if not isinstance(document, dict) or not isinstance(document.get("services"), dict):
        raise InputError("it has no services")
    for key in document.keys() - {"services", "networks", "volumes", "version", "name"}:
        raise InputError(f"{key} is not supported")
    for kind, allowed in (("networks", {"driver", "internal", "name"}), ("volumes", {"name"})):
        for name, each in _keyed(document.get(kind) or {}).items():
            if each.keys() - allowed or each.get("driver", "bridge") != "bridge":
                raise InputError(f"the posture cannot be enforced with the settings of {kind}.{name}")
    services = {MAIN: Service()} | {name: _service(folder, name, e or {}) for name, e in document["services"].items()}
    order = graphlib.TopologicalSorter({name: each.depends_on for name, each in services.items()}).static_order()
    main, networks = services[MAIN], _keyed(document.get("networks") or {})
    is_internal = all(networks.get(each, {}).get("internal") for each in main.networks or ["default"])
    sidecars = {name: services[name] for name in order if name != MAIN}
    return ComposeFile(folder, main, sidecars, is_offline=bool(main.network_mode) or is_internal)


def _service(folder: Path, name: str, table: dict[str, Any]) -> Service:
    table = {k: v for k, v in table.items() if k not in _OF_NO_EFFECT and v is not None and _HARMLESS.get(k) != v}
    try:
        service = Service.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden" or key == "network_mode":
            raise InputError(f"the service {name} sets {key}, with which the posture cannot be enforced") from error
        raise InputError(f"services.{name}.{key}: {first['msg']}") from error
    for each in reversed(service.env_file):
        service.environment = read_env_file(_place(folder, each)) | service.environment
    if name == MAIN:  # Harbor's first versions had each task mount the log folders itself.
        service.volumes = [each for each in service.volumes if not each.target.startswith("/logs/")]
    return service


def _refusals(composition: ComposeFile) -> Iterator[str]:
    services, main = {MAIN: composition.main, **composition.sidecars}, composition.main
    for name, each in services.items():
        if name != MAIN and not (each.image or each.build):
            yield f"the service {name} has neither an image nor a build"
        if each.build:
            composition.place(f"{each.build.context}/{each.build.dockerfile}")
            composition.place(each.build.context)
        is_apart = main.network_mode or not set(each.networks or ["default"]) & set(main.networks or ["default"])
        if name != MAIN and is_apart and not each.network_mode:
            yield f"{name} is to be out of main's reach, which cannot be enforced: all services share one loopback"
    binds = [(composition.place(m.source or ""), m) for e in services.values() for m in e.volumes if m.type == "bind"]
    for path, mount in binds:
        if not mount.read_only and sum(other == path for other, _ in binds) > 1:
            yield f"{mount.source} is shared for writing, but each service would get a copy; use a named volume"
    ports = Counter(port for each in services.values() if not each.network_mode for port in each.own_ports)
    yield from (f"two services use port {p}, and all share one loopback" for p, count in ports.items() if count > 1)
