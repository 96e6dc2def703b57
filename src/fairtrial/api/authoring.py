"""Operations that make tasks from a codebase."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.api.arguments import PathLike, many, open_store
from fairtrial.api.options import agent_options, sandbox_options
from fairtrial.authoring import codebase, stubs, toolchains
from fairtrial.authoring.author import TaskAuthor, WritingAgent
from fairtrial.authoring.drafting import TaskDrafter, main_language
from fairtrial.authoring.repository import SourceRepository, open_repository
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.authoring.secrets.policy import SecretPolicy
from fairtrial.authoring.test_files import find_test_files
from fairtrial.errors import InputError
from fairtrial.gates.budget import GateBudget
from fairtrial.gates.runner import GateRequest
from fairtrial.records.pipeline import NewTask, StubCandidates
from fairtrial.records.run import RuntimeName
from fairtrial.runs.options import PoolOptions, WorkOptions
from fairtrial.runs.pull import check_empty
from fairtrial.tasks.discovery import ALL_TASKS
from fairtrial.tasks.text import read_text

MOST_ROUNDS = 10


def mine(repo: PathLike, *, limit: int = 20, exclude: Sequence[str] = ()) -> StubCandidates:
    """Rank a codebase's functions by how much they are worth stubbing. Nothing is run."""
    if limit < 1:
        raise InputError(f"-l must be 1 or more, not {limit}")
    tree = codebase.read_codebase(Path(repo), many(exclude), (), lambda _: None)
    ranked = sorted(stubs.stub_candidates(tree), key=lambda candidate: (-candidate.score, candidate.symbol))
    tree = toolchains.with_tests_moved_out(tree)
    command = toolchains.guess_command(tree, main_language(tree), find_test_files([tree], (), ()))
    return StubCandidates(test_command=command, candidates=tuple(ranked[:limit]))


def new_task(
    repo: PathLike,
    output: PathLike,
    *,
    stub: Sequence[str] = (),
    change: PathLike | None = None,
    commit: str | None = None,
    feature: str | None = None,
    test_command: str | None = None,
    instruction: PathLike | None = None,
    anonymise: Sequence[str] = (),
    allow_secrets: Sequence[str] = (),
    redact_secrets: Sequence[str] = (),
    exclude: Sequence[str] = (),
    tests: Sequence[str] = (),
    sources: Sequence[str] = (),
    public: bool | None = None,
    image: str | None = None,
    setup: Sequence[str] | None = None,
    model: str | None = None,
    agent: str = "minimal",
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    headers: Mapping[str, str] | None = None,
    rounds: int = 3,
    max_cost: float | None = None,
    budget: int | str | None = None,
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    use_engine: bool = True,
    home: PathLike | None = None,
) -> NewTask:
    """Make a Harbor task in `output`, and gate it. The codebase is only read.

    Its solution is the bodies of the `stub` symbols, the patch `change`, the repository's `commit`, or what `model`
    writes for `feature`. `tests` and `sources` are globs of files that are, or are not, tests, whatever their names
    suggest. `repo` is a folder or a git URL. `allow_secrets` and `redact_secrets` name hits of the secret scan, each by
    its id, by a glob of files or as `all`.
    """
    if sum(map(bool, (stub, change, commit, feature))) != 1:
        raise InputError(
            "give one of --stub FILE:SYMBOL, --change PATCH, --commit REV or --feature TEXT;"
            " `fairtrial task mine` suggests stubs"
        )
    if not model and (feature or provider or base_url or api_key_name or headers or max_cost):
        raise InputError("--feature, --provider, --base-url, --api-key-name, --header and --max-cost go with --model")
    if not 1 <= rounds <= MOST_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {MOST_ROUNDS}, not {rounds}")
    sandbox = sandbox_options(runtime=runtime, image_map=image_map, use_engine=use_engine)
    gates = GateRequest(budget=GateBudget.parse(budget))
    folder = Path(output)
    check_empty(folder)
    warnings: list[str] = []
    symbols = many(stub)

    with open_repository(os.fspath(repo), many(exclude)) as repository:
        drafter = make_drafter(
            repository,
            warnings.append,
            test_command=test_command,
            setup=setup,
            image=image,
            anonymise=anonymise,
            allow_secrets=allow_secrets,
            redact_secrets=redact_secrets,
            tests=tests,
            sources=sources,
            public=public,
        )
        anonymiser = drafter.anonymiser
        name = folder.resolve().name
        reason = f"Made from {drafter.application}"
        if commit:
            found = repository.commit(commit)
            blueprint = drafter.from_commit(name, *repository.read_change(found, warnings.append), found.message)
            reason += f", from commit {found.id}"
        else:
            tree = repository.read(warnings.append, [symbol.removeprefix("./") for symbol in symbols])
            if symbols:
                blueprint = drafter.from_stubs(name, tree, symbols)
                reason += f", by stubbing {anonymiser.text(', '.join(symbols))}"
            elif change:
                tree.pop(os.path.relpath(change, repo), None)  # The patch may lie in the codebase, and is the answer.
                blueprint = drafter.from_change(name, tree, codebase.apply_patch(tree, Path(change)))
            else:
                blueprint = drafter.for_model(name, tree)
    if instruction:
        blueprint = replace(blueprint, instruction=anonymiser.text(read_text(Path(instruction))))

    with open_store(home) as store:
        author = TaskAuthor(store, folder, WorkOptions(ALL_TASKS, sandbox, PoolOptions(4)), gates, warnings)
        if model:
            writer = agent_options(
                agent, model=model, provider=provider, base_url=base_url, api_key_name=api_key_name, headers=headers
            )
            author.write_with_agent(blueprint, WritingAgent(writer, rounds, max_cost, feature), anonymiser)
        else:
            author.write(blueprint, reason)
        return author.result()


def make_drafter(
    repository: SourceRepository,
    warn: Callable[[str], None],
    *,
    test_command: str | None,
    setup: Sequence[str] | None,
    image: str | None,
    anonymise: Sequence[str],
    allow_secrets: Sequence[str],
    redact_secrets: Sequence[str],
    tests: Sequence[str],
    sources: Sequence[str],
    public: bool | None,
) -> TaskDrafter:
    """Check the arguments that say how a codebase becomes a task, and return the drafter that follows them."""
    anonymiser = Anonymiser(many(anonymise))
    return TaskDrafter(
        application=anonymiser.text(repository.name),
        anonymiser=anonymiser,
        warn=warn,
        test_command=test_command,
        image=image,
        setup=None if setup is None else many(setup),
        test_globs=many(tests),
        source_globs=many(sources),
        public=public,
        secrets=SecretPolicy(many(allow_secrets), many(redact_secrets)),
    )
