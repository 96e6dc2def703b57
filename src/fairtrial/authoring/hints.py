"""Adding to a draft instruction what the tests use and an agent could not guess, such as names and strings."""

from collections.abc import Iterator, Sequence

from fairtrial.authoring.blueprint import DRAFT, TaskBlueprint
from fairtrial.authoring.codebase import Tree
from fairtrial.authoring.stubs import contract_of
from fairtrial.languages.source import mutations
from fairtrial.languages.source.disclosure import Disclosure
from fairtrial.languages.source.revision import FileRevision

HEADING = "## What the tests use"
_MOST_OF_A_KIND = 40


def instruction_with_hints(blueprint: TaskBlueprint, shown: Tree) -> str:
    """Return the instruction, with the hints if it is a draft. `shown` is the starter code as the agent gets it."""
    if DRAFT not in blueprint.instruction or HEADING in blueprint.instruction:
        return blueprint.instruction
    revisions = blueprint.revisions()
    tests = b"\n".join(file.content for file in blueprint.tests.values())
    shown_text = b"\n".join([blueprint.instruction.encode(), *(file.content for file in shown.values())])
    disclosure = Disclosure(revisions, tests, shown_text)
    names = [name for name, is_private in disclosure.invented_names().items() if not is_private]
    kinds = {
        "These new files": disclosure.new_files(),
        "These new names": [name.decode() for name in names if disclosure.is_tested(name)],
        "Mocks of these, which the code must call": [name.decode() for name in disclosure.mocked_calls()],
        "These errors": list(dict.fromkeys(_errors(revisions, disclosure, blueprint.instruction))),
        "These exact strings, each all or part of a value": [
            text.decode(errors="replace") for text in disclosure.strings()
        ],
    }
    paragraphs = [_listing(title, items) for title, items in kinds.items() if items]
    if not paragraphs:
        return blueprint.instruction
    return "\n\n".join([blueprint.instruction.rstrip(), HEADING, *paragraphs]) + "\n"


def _errors(revisions: Sequence[FileRevision], disclosure: Disclosure, instruction: str) -> Iterator[str]:
    """Yield a sentence for each error that a function raises and the tests name, unless its quoted docs give it."""
    for revision in revisions:
        for function, error in mutations.raised_errors(revision):
            contract = contract_of(function)
            is_documented = error.decode() in contract and contract in instruction
            if disclosure.is_tested(error) and not is_documented:
                yield f"{function.name} may raise {error.decode()}"


def _listing(title: str, items: Sequence[str]) -> str:
    lines = "\n".join(items[:_MOST_OF_A_KIND])
    return f"{title}:\n\n````\n{lines}\n````"
