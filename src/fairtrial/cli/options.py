"""Arguments and options that several commands take."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

STYLE: dict[str, Any] = {
    "rich_markup_mode": None,
    "no_args_is_help": True,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}
Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
PATHS = Argument(metavar="PATH...", help="A task, a folder of tasks, or a stored NAME[@HASH].")
Paths = Annotated[list[str], PATHS]
RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")]
Runs = Annotated[list[str] | None, Argument(metavar="RUN...", help="Runs' ids, or the start of each.")]
Provider = Annotated[str | None, Option(metavar="NAME", help="openai, anthropic, google, openrouter...")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="Another server for the provider's protocol.")]
ApiKeyName = Annotated[str | None, Option(metavar="VARIABLE", help="Where the key is, if not the usual.")]
TrialId = Annotated[str, Argument(metavar="TRIAL", help="A trial's id, or the start of it.")]
Include = Annotated[list[str] | None, Option("-i", "--include-task-name", metavar="GLOB", help="Only these tasks.")]
Exclude = Annotated[list[str] | None, Option("-x", "--exclude-task-name", metavar="GLOB", help="Not these tasks.")]
Limit = Annotated[int | None, Option("-l", "--n-tasks", metavar="N", help="Only the first N tasks.")]
Concurrency = Annotated[int | None, Option("-n", "--n-concurrent", metavar="N", help="Trials at a time (4).")]
RUNTIME = Option("--runtime", metavar="NAME", help="Where sandboxes run: auto, or a runtime such as local or docker.")
Runtime = Annotated[str, RUNTIME]
Executor = Annotated[Literal["in-process", "ray"] | None, Option(help="What does the work (in-process).")]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="HOST:PORT or ray://HOST:PORT. Default: RAY_ADDRESS, or this machine.")
]
ImageMap = Annotated[list[str] | None, Option("--image-map", metavar="FROM=TO", help="Swap a base image.")]
_ALLOW = "Loosen the posture: root, agent-network, verifier-network, shared-verifier, declared or minimal."
Allow = Annotated[list[str] | None, Option(metavar="WHAT", help=_ALLOW)]
ForceBuild = Annotated[bool | None, Option("--force-build", help="Build the Dockerfile, not the prebuilt image.")]
NoEngine = Annotated[bool, Option("--no-engine", help="Keep `local` on this machine's system folders.")]
PassEnv = Annotated[list[str] | None, Option(metavar="VARIABLE", help="Let tasks read this host variable.")]
TimeoutMultiplier = Annotated[float | None, Option(metavar="X", help="Scale the agent's and verifier's time.")]


def given(flags: dict[str, Any], *ours: str) -> dict[str, Any]:
    """The flags that were set, as the API's arguments, without those that are the command line's own."""
    from fairtrial.tasks.recipe import parse_image_map

    pairs = flags.get("image_map")
    flags = {
        **flags,
        "image_map": pairs and parse_image_map(pairs),
        "use_engine": False if flags["no_engine"] else None,
    }
    return {
        name: value
        for name, value in flags.items()
        if value is not None and name not in (*ours, "no_engine", "as_json")
    }
