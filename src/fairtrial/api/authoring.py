"""Operations that make a task from a codebase."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairtrial.api import gates, runs
from fairtrial.api.arguments import PathLike, check_runtime, many, open_store
from fairtrial.authoring import codebase, stubs, toolchains, writer
from fairtrial.authoring.assembly import AssembledTask, assemble, check_clean
from fairtrial.authoring.blueprint import DRAFT, TaskBlueprint, changed_functions, drafted
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.errors import FairtrialError, InputError, TaskError
from fairtrial.gates.submissions import GateBudget
from fairtrial.languages.registry import language_of
from fairtrial.records.gate import TaskGates
from fairtrial.records.ledger import Usage
from fairtrial.records.pipeline import NewTask, RevisionNote, StubCandidates, TaskOrigin
from fairtrial.records.run import RunSpec, RuntimeName
from fairtrial.runs.catalog import select_tasks
from fairtrial.runs.context import Warnings, WorkerContext
from fairtrial.runs.pull import check_empty
from fairtrial.runs.recording import SUBMISSION
from fairtrial.store.location import StoreLocation
from fairtrial.store.store import Store
from fairtrial.tasks.text import read_text

MOST_ROUNDS = 10


def mine(repo: PathLike, *, limit: int = 20, exclude: Sequence[str] = ()) -> StubCandidates:
    """Rank a codebase's functions by how much they are worth stubbing. Nothing is run."""
    if limit < 1:
        raise InputError(f"-l must be 1 or more, not {limit}")
    tree = codebase.read_codebase(Path(repo), many(exclude), (), lambda _: None)
    ranked = sorted(stubs.candidates(tree), key=lambda each: (-each.score, each.symbol))
    return StubCandidates(
        test_command=toolchains.guess_command(tree, _language(tree)), candidates=tuple(ranked[:limit])
    )


def _language(paths: Mapping[str, object]) -> str:
    found = Counter(each.name for each in map(language_of, paths) if each and each.name in stubs.LANGUAGES)
    if not found:
        raise InputError(f"there is no code here in {', '.join(stubs.LANGUAGES)}")
    return found.most_common(1)[0][0]


def new_task(
    repo: PathLike,
    output: PathLike,
    *,
    stub: Sequence[str] = (),
    change: PathLike | None = None,
    feature: str | None = None,
    test_command: str | None = None,
    instruction: PathLike | None = None,
    anonymise: Sequence[str] = (),
    exclude: Sequence[str] = (),
    public: bool | None = None,
    image: str | None = None,
    setup: Sequence[str] | None = None,
    model: str | None = None,
    agent: str = "minimal",
    provider: str | None = None,
    base_url: str | None = None,
    api_key_name: str | None = None,
    rounds: int = 3,
    max_cost: float | None = None,
    budget: int | str | None = None,
    runtime: RuntimeName = "auto",
    image_map: Mapping[str, str] | None = None,
    use_engine: bool = True,
    home: PathLike | None = None,
) -> NewTask:
    """Make a Harbor task in `output`, and gate it. The codebase is only read.

    Its solution is the bodies of the `stub` symbols, the patch `change`, or what `model` writes for `feature`.
    """
    if sum(map(bool, (stub, change, feature))) != 1:
        raise InputError(
            "give one of --stub FILE:SYMBOL, --change PATCH or --feature TEXT; `fairtrial task mine` suggests stubs"
        )
    if not model and (feature or provider or base_url or api_key_name or max_cost):
        raise InputError("--feature, --provider, --base-url, --api-key-name and --max-cost go with --model")
    if not 1 <= rounds <= MOST_ROUNDS:
        raise InputError(f"--rounds must be from 1 to {MOST_ROUNDS}, not {rounds}")
    check_runtime(runtime)
    GateBudget.parse(budget)
    check_empty(folder := Path(output))
    warnings: list[str] = []
    scrub, symbols = Anonymiser(many(anonymise)), many(stub)
    tree = codebase.read_codebase(
        Path(repo), many(exclude), [each.removeprefix("./") for each in symbols], warnings.append
    )
    if change:
        tree.pop(os.path.relpath(change, repo), None)
    solved = scrub.tree(codebase.patched(tree, Path(change)) if change else tree, warnings.append)
    check_clean(solved)
    if symbols:
        starter, functions = stubs.stubbed(solved, list(map(scrub.text, symbols)))
    else:
        functions = changed_functions(starter := scrub.tree(tree, warnings.append), solved)
    language = _language(functions if any(map(language_of, functions)) else solved)
    if not (command := test_command or toolchains.guess_command(solved, language)):
        raise InputError("say how the tests are run, with --test-command")
    source = TaskOrigin(
        application=scrub.text(Path(repo).resolve().name),
        language=language,
        solution="original" if symbols else "change" if change else "model",
        public=public if public is not None else codebase.looks_public(tree) if symbols else False if feature else None,
    )
    text = (
        scrub.text(read_text(Path(instruction)))
        if instruction
        else drafted(functions, language, is_stubbed=bool(symbols))
    )
    steps = None if setup is None else list(map(scrub.text, many(setup)))
    blueprint = TaskBlueprint(folder.resolve().name, starter, solved, text, scrub.text(command), source, image, steps)
    where: dict[str, Any] = {"runtime": runtime, "image_map": dict(image_map or {}), "use_engine": use_engine}
    reach = {"agent": agent, "model": model, "provider": provider, "base_url": base_url, "api_key_name": api_key_name}
    with open_store(home) as store:
        making = _TaskAuthor(store, folder, where, budget, warnings)
        if not model:
            making.revise(
                blueprint,
                f"Made from {source.application}" + f", by stubbing {scrub.text(', '.join(symbols))}" * bool(symbols),
            )
        else:
            making.with_agent(blueprint, making.runner(reach, max_cost), scrub, feature, rounds)
        return making.result()


@dataclass
class _TaskAuthor:
    store: Store
    folder: Path
    where: dict[str, Any]
    budget: int | str | None
    warnings: list[str]
    usages: list[Usage | None] = field(default_factory=list)
    made: tuple[TaskBlueprint, AssembledTask, TaskGates] | None = None

    def revise(self, blueprint: TaskBlueprint, reason: str) -> TaskGates:
        spec = RunSpec(concurrency=2, **self.where)
        with closing(WorkerContext(self.store, spec, {}, Warnings())) as worker:
            assembled = assemble(worker, blueprint)
        shutil.rmtree(self.folder) if self.made else None
        codebase.write_tree(assembled.files, self.folder)
        (version,) = select_tasks(self.store, [self.folder]).versions
        self.store.add_task_event(version, "revision", RevisionNote(reason=reason, rework=True))
        report = gates.gate(self.folder, budget=self.budget, home=self.store.home, **self.where)
        self.warnings += report.warnings
        self.made = blueprint, assembled, report.tasks[0]
        return report.tasks[0]

    def runner(self, reach: Mapping[str, Any], max_cost: float | None) -> writer.Runner:
        """Its trials go to a store of their own, so that they are in no rate."""

        def run(task: Path) -> Path:
            home, spent = StoreLocation(self.store.home / "authoring"), Usage.total(self.usages)
            left = max_cost and max_cost - ((spent and spent.known_cost_usd) or 0)
            if left is not None and left <= 0:
                raise FairtrialError(f"the cap of ${max_cost:g} is spent")
            (trial,) = (done := runs.run(task, ungated=True, max_cost=left, home=home, **reach, **self.where)).trials
            self.usages.append(trial.usage)
            if SUBMISSION not in trial.files:
                raise FairtrialError(f"the authoring agent could not work: {done.reason or trial.reason}")
            with open_store(home) as own:
                return own.artifacts.path(trial.files[SUBMISSION])

        return run

    def with_agent(
        self, blueprint: TaskBlueprint, run: writer.Runner, scrub: Anonymiser, feature: str | None, rounds: int
    ) -> None:
        complaint: str | None = None
        for _ in range(rounds):
            reason = (
                f"Repaired by a model, since {complaint[:300]}" if complaint and self.made else "Written by a model"
            )
            try:
                blueprint = _scrubbed(writer.rewritten(blueprint, run, feature, complaint), scrub, self.warnings.append)
            except FairtrialError as error:
                if not self.made or isinstance(error, InputError):
                    raise
                self.warnings.append(str(error))
                return
            try:
                gated = self.revise(blueprint, reason)
                failed = [e.text() for each in gated.gates.values() for e in each.evidence if e.status == "fail"]
            except TaskError as error:
                failed = [str(error)]
            complaint = "\n\n".join(filter(None, (*failed, writer.instruction_complaint(blueprint))))
            if not (complaint := re.sub(r"\nTo reproduce: .*", "", complaint)):
                return
        if not self.made:
            raise TaskError(f"no task came of {rounds} rounds: {complaint}")
        self.warnings.append(f"after {rounds} rounds, this is still to mend: {complaint}")

    def result(self) -> NewTask:
        assert self.made
        blueprint, assembled, gated = self.made
        is_draft = DRAFT in blueprint.instruction
        return NewTask(
            task=gated.task,
            folder=str(self.folder),
            accepted=gated.accepted and not (self.usages and writer.instruction_complaint(blueprint)),
            draft=is_draft,
            fail_to_pass=len(assembled.fail_to_pass),
            pass_to_pass=len(assembled.pass_to_pass),
            withheld=assembled.withheld,
            gate=gated,
            rounds=len(self.usages),
            usage=Usage.total(self.usages),
            warnings=tuple(dict.fromkeys(self.warnings)),
        )


def _scrubbed(blueprint: TaskBlueprint, scrub: Anonymiser, warn: Callable[[str], None]) -> TaskBlueprint:
    """A model may know the owner's name."""
    return replace(blueprint, solved=scrub.tree(blueprint.solved, warn), instruction=scrub.text(blueprint.instruction))
