"""Drafting a task's blueprint from a codebase and its solution: stubbed functions, a change or a commit."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fairtrial.authoring import stubs, toolchains
from fairtrial.authoring.blueprint import DRAFT, TaskBlueprint, changed_functions, draft_instruction
from fairtrial.authoring.codebase import File, Tree, looks_public, matches_any
from fairtrial.authoring.scrubbing import Anonymiser
from fairtrial.authoring.secrets.policy import SecretPolicy
from fairtrial.authoring.test_files import TestFiles, find_test_files
from fairtrial.errors import InputError
from fairtrial.languages.registry import language_of
from fairtrial.languages.source.syntax import Function, ParsedSource
from fairtrial.records.pipeline import TaskOrigin

# The lines of a commit's message that name people or other commits, such as `Signed-off-by: ...`.
_TRAILER = re.compile(r"(?im)^([a-z-]+-by|change-id|git-svn-id|cc): .*\n?|^\(cherry picked from .*\n?")
_MESSAGE = "the commit's message"


def main_language(paths: Mapping[str, object]) -> str:
    """Return the language that most of these files are in, of those that a task can be made from."""
    languages = [language_of(path) for path in paths]
    found = Counter(language.name for language in languages if language and language.name in stubs.LANGUAGES)
    if not found:
        raise InputError(f"there is no code here in {', '.join(stubs.LANGUAGES)}")
    return found.most_common(1)[0][0]


@dataclass(frozen=True)
class TaskDrafter:
    """Drafts tasks from one codebase with the author's options. Files and symbols go in with their real names."""

    application: str
    anonymiser: Anonymiser
    warn: Callable[[str], None]
    test_command: str | None
    image: str | None
    setup: Sequence[str] | None
    test_globs: Sequence[str]
    source_globs: Sequence[str]
    public: bool | None
    secrets: SecretPolicy = field(default_factory=SecretPolicy)

    def from_stubs(self, name: str, tree: Tree, symbols: Sequence[str]) -> TaskBlueprint:
        """Draft a task to write the bodies of some functions. With no symbols, it is the codebase as it is."""
        (solved,) = self._scrubbed([tree], [tree])
        test_files = self._test_files([solved])
        starter, functions = stubs.stub_functions(solved, list(map(self.anonymiser.text, symbols)), test_files)
        public = looks_public(tree) if self.public is None else self.public
        return self._blueprint(name, starter, solved, test_files, functions, "original", public)

    def from_change(self, name: str, before: Tree, after: Tree) -> TaskBlueprint:
        starter, solved = self._scrubbed([before, after], [before, after] if self.public else [before])
        return self._from_trees(name, starter, solved, "change", self.public)

    def for_model(self, name: str, tree: Tree) -> TaskBlueprint:
        """Draft a task whose solution a model has yet to write."""
        (starter,) = self._scrubbed([tree], [tree])
        return self._from_trees(name, starter, dict(starter), "model", bool(self.public))

    def from_commit(self, name: str, before: Tree, after: Tree, message: str) -> TaskBlueprint:
        """Draft a task whose instruction is a commit's message. History counts as public unless the author says not."""
        trees = [before, after, {_MESSAGE: File(_TRAILER.sub("", message).strip().encode())}]
        starter, solved, scrubbed_message = self._scrubbed(trees, trees)
        blueprint = self._from_trees(name, starter, solved, "change", self.public is not False)
        allowed = self.secrets.allowance([starter, solved, scrubbed_message])
        blueprint = replace(blueprint, source=blueprint.source.model_copy(update={"allowed_secrets": allowed}))
        paragraphs = [DRAFT, *(file.content.decode() for file in scrubbed_message.values())]
        paragraphs.append("Make this change in /app. What works now must keep working.")
        # A message seldom gives the new names that the tests call. Other new functions are the agent's to design.
        test_text = b"\n".join(file.content for file in blueprint.tests.values()).decode(errors="replace")
        test_words = set(re.findall(r"[\w$]+", test_text))
        for path, functions in changed_functions(blueprint.starter, blueprint.solved, blueprint.test_files).items():
            old = ParsedSource.of(path, blueprint.starter[path].content) if path in blueprint.starter else None
            named = [function for function in functions if function.name.rpartition(".")[2] in test_words]
            added = [function for function in named if not old or function.name not in old.functions]
            if added:
                paragraphs.append(f"## New in {path}")
                paragraphs += [f"````{blueprint.source.language}\n{stubs.contract_of(new)}\n````" for new in added]
        return replace(blueprint, instruction="\n\n".join(paragraphs) + "\n")

    def with_globs_found_in(self, tree: Tree) -> "TaskDrafter":
        """Return this without the --test and --source globs that match no file, as they may in an old commit."""

        def found(globs: Sequence[str]) -> list[str]:
            return [glob for glob in globs if any(matches_any(path, [glob]) for path in tree)]

        return replace(self, test_globs=found(self.test_globs), source_globs=found(self.source_globs))

    def _scrubbed(self, trees: Sequence[Tree], published: Sequence[Tree]) -> list[Tree]:
        """Return versions of the codebase without its secrets and its owner's names, and with its tests in files apart.

        `published` holds the versions that are public if the codebase is. Secrets go first, since a new name could
        change one, or hide it from the scan.
        """
        is_public = any(map(looks_public, published)) if self.public is None else self.public
        cleaned = self.secrets.clean(trees, published if is_public else (), self.warn)
        return [toolchains.with_tests_moved_out(self.anonymiser.tree(tree, self.warn)) for tree in cleaned]

    def _from_trees(
        self, name: str, starter: Tree, solved: Tree, solution: Literal["change", "model"], public: bool | None
    ) -> TaskBlueprint:
        test_files = self._test_files([starter, solved])
        functions = changed_functions(starter, solved, test_files)
        return self._blueprint(name, starter, solved, test_files, functions, solution, public)

    def _test_files(self, trees: Sequence[Tree]) -> TestFiles:
        tests = [self.anonymiser.text(glob) for glob in self.test_globs]
        return find_test_files(trees, tests, [self.anonymiser.text(glob) for glob in self.source_globs])

    def _blueprint(
        self,
        name: str,
        starter: Tree,
        solved: Tree,
        test_files: TestFiles,
        functions: Mapping[str, Sequence[Function]],
        solution: Literal["original", "change", "model"],
        public: bool | None,
    ) -> TaskBlueprint:
        has_code = any(language and language.name in stubs.LANGUAGES for language in map(language_of, functions))
        language = main_language(functions if has_code else solved)
        command = self.test_command or toolchains.guess_command(solved, language, test_files)
        if not command:
            raise InputError("say how the tests are run, with --test-command")
        origin = TaskOrigin(
            application=self.application,
            language=language,
            solution=solution,
            public=public,
            allowed_secrets=self.secrets.allowance([starter, solved]),
        )
        text = draft_instruction(functions, language, is_stubbed=solution == "original")
        steps = None if self.setup is None else [self.anonymiser.text(step) for step in self.setup]
        command = self.anonymiser.text(command)
        return TaskBlueprint(name, starter, solved, text, command, origin, self.image, steps, test_files)
