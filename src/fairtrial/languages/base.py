"""The types that describe a programming language. Each language's file fills in one `Language`.

Every part is optional. fairtrial merges the lists and patterns of all languages and applies them to every task, because
one task often mixes several languages.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tree_sitter import Node

    from fairtrial.languages.assertions.base import FindAssertions
    from fairtrial.languages.reports.base import Result
    from fairtrial.languages.source.nodes import SourceEdit
    from fairtrial.languages.source.syntax import Function, ParsedSource
    from fairtrial.records.assertion import Reporter

Regex = str
"""A regular expression that is joined to those of other languages with `|`. The empty string matches nothing.

It must not use inline flags, named groups or backreferences.
"""
ProjectFiles = Mapping[str, bytes]
"""The contents of a codebase's files, by their paths from its top folder."""


@dataclass(frozen=True, kw_only=True)
class Grammar:
    """How to parse a language with tree-sitter, and the statements that gates write into its code."""

    loader: str
    """The `module:function` that returns the tree-sitter grammar. It is imported when the first file is parsed."""
    functions: tuple[str, ...]
    """The node types of function definitions."""
    names: tuple[str, ...]
    """The node types of identifiers."""
    strings: tuple[str, ...]
    """The node types of the text inside a string literal."""
    numbers: tuple[str, ...] = ()
    """The node types of integer literals."""
    swappable: tuple[str, ...] = ()
    """The types of named nodes that a mutation can swap for their opposite, such as `true`."""
    blocks: tuple[str, ...] = ()
    """The node types whose children are statements."""
    preamble: tuple[str, ...] = ()
    """The node types that must come before any ordinary statement of a file."""
    markers: tuple[str, ...] = ()
    """The node types that sit among statements, but are not statements and must never be removed."""
    raises: tuple[str, ...] = ()
    """The node types that raise an error."""
    raise_parent: str | None = None
    """Where raising is an expression, the type of parent node that makes it a whole statement."""
    unrelated_error: str
    """A statement that fails in a way that no test could be expecting."""
    early_return: str | None = "return;"
    """A statement that does nothing and, if it can, leaves the function. None if no such statement always compiles."""
    empty_return: Callable[[Node], str] | None = None
    """Where a result's type is checked: given a function, return a first statement that leaves with an empty result."""
    return_true: str = "return true;"
    """A statement with which a checking function says that all is well."""
    return_one: str = "return 1;"
    """A statement that makes 1 a function's result."""
    no_op: str = ";"
    """A statement that does nothing, and is allowed anywhere."""
    negation: str = "(!({}))"
    """The format string that reverses a condition."""
    function_body: str = "{{ {} }}"
    """The format string that makes a function's body out of one statement."""
    find_failure: Callable[[Node], tuple[int, int] | None] | None = None
    """For a language without exceptions: return the byte range of the failure that ends with this node, if any."""
    failure_replacements: tuple[str, str] | None = None
    """Two replacements for the range from `find_failure`: code that fails differently, and code that succeeds."""
    is_private_name: Callable[[bytes], bool] | None = None
    """For a language where spelling alone decides whether a name is private."""
    is_plain_word: Callable[[Node], bool] | None = None
    """Whether a node of a `names` type is only text, like a shell command's argument, and so must not be renamed."""
    path_marker: bytes | None = None
    """A string literal that contains this is a source file's path, and so is never reworded."""


@dataclass(frozen=True)
class JsonReportFormat:
    """A test runner's own JSON report."""

    name: str
    key: str
    """A top-level key by which the report is recognised."""
    read: Callable[[Any], list[Result]]
    """Read the parsed document. If it raises a lookup, type or value error, the file is not taken as a report."""


@dataclass(frozen=True)
class PlantedFiles:
    """Files that the forgery gate adds to a workspace, to see whether they can make the test runner report a pass."""

    title: str
    """Completes the sentence "a submission that ..."."""
    contents: Mapping[str, str]
    also_at_root: bool = False
    """Whether to plant them in `/` too, which is above `/tests`, as well as in the working directory."""


@dataclass(frozen=True, kw_only=True)
class TestRunner:
    """A program that runs tests: how to recognise it in a verifier, read its results, and try to fool it."""

    __test__ = False  # Tells pytest that this is not a class of tests.

    name: str
    """Its command's name. It is stored as the `source` of each assertion that is read from its output."""
    aliases: tuple[str, ...] = ()
    """Other commands that count as this runner."""
    invocation: Regex = ""
    """Matches where a shell script runs it. A reporter is only turned on for a verifier that runs a known runner."""
    verbose_options: Regex = ""
    """Matches the options with which it names every test."""
    report_options: Regex = ""
    """Matches the options that are followed by the path of a report to write."""
    has_junit_reporter: bool = False
    """Whether its language's `turn_on_reporter` has a "junit" mode, to try when the "verbose" one does not work."""
    read_output: Callable[[list[str]], list[Result]] | None = None
    """Read test results from lines of output. It sees every verifier's output, and must return [] for another runner's.

    The lines may be the agent's writing, so it must take time linear in their length.
    """
    infer_results: Callable[[list[str], Sequence[str]], list[Result]] | None = None
    """For a runner that never names a test that passes: work out results from its output and the hidden tests' text."""
    count_passes: Callable[[list[str]], int] | None = None
    """Return how many tests passed by the runner's own summaries in its output, to check `read_output` against."""
    result_marks: tuple[str, ...] = ()
    """Each line that it takes to read its results contains one of these. Such lines are kept when output is cut."""
    allows_shared_names: bool = False
    """Whether different tests may have one name. If so, a recorded name that comes again is numbered, as `NAME #2`."""
    json_report: JsonReportFormat | None = None
    report_pattern: str = ""
    """A pattern for `find -path` that matches the reports that it writes into the workspace without being asked."""
    names_failures_when_quiet: bool = False
    """Whether it names the tests that fail even in a mode where it does not name those that pass."""
    has_unreliable_headings: bool = False
    """Whether a line that the submission prints can be mistaken for the heading of a suite."""
    normalise_name: Callable[[str], str] | None = None
    """Turn another spelling of a test's name into the one that `read_output` gives. Return other names unchanged."""
    name_separators: Regex = ""
    """Matches what else, besides punctuation, separates the parts of a test's name."""
    parameter_suffix: Regex = ""
    """Matches the end of a test's name that says which parameters it ran with."""
    name_with_file: Regex = ""
    """Matches the start of a test name that includes the test's file, such as pytest's `tests/test_a.py::`."""
    scripts_file: str | None = None
    """For a package manager: the JSON file whose `scripts` it runs."""
    planted_files: Callable[[str], Sequence[PlantedFiles]] | None = None
    """Return files that take this runner over. The argument is text for them to print, which looks like a pass."""
    naming_options: str = ""
    """The options that `task new` adds to its command, so that it names every test that passes, and then ends."""
    naming_export: Callable[[str], str | None] | None = None
    """Given a test command that uses this runner, return an `export` statement that makes it name passing tests."""


@dataclass(frozen=True)
class ReporterRequest:
    """The input of a language's `turn_on_reporter`, which makes its runners name each test for a quiet verifier."""

    kind: Reporter
    hooks_folder: str
    """Where `ReporterSetup.files` are written, in the sandbox."""
    reports_folder: str
    """Every file that a runner writes here is read as a report."""
    env: Mapping[str, str]
    scripts: str
    """The verifier's shell scripts."""
    words: Collection[str]
    """The words in the verifier's source files."""

    def with_option(self, variable: str, option: str) -> dict[str, str]:
        """Return `{variable: value}`, with `option` before the current value, so that the task's own options win."""
        return {variable: f"{option} {self.env.get(variable, '')}".strip()}


@dataclass(frozen=True)
class RecorderRequest:
    """The input of a language's `recorder`, which has its runners write each result apart from their output."""

    hooks_folder: str
    """Where `ReporterSetup.files` are written, in the sandbox."""
    recording: str
    """The file to append results to, in the format of `reports/recording.py`. Every user can write to it."""
    scratch_folder: str
    env: Mapping[str, str]
    verifier_text: str
    """The verifier's shell scripts, and the words in its source files."""


@dataclass(frozen=True)
class ReporterSetup:
    """What to change in a verifier's sandbox so that a language's runners name each test."""

    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)
    """Their contents, by their names in the hooks folder."""
    root_script: str | None = None
    """A shell script to run as root once the files are written."""


@dataclass(frozen=True)
class SharedConfig:
    """A kind of file that configures a test runner among other things. Only the runner's part of it is restored."""

    runner_part: Callable[[str], object]
    """Extract the runner's settings from the file's text, in a form that can be compared."""
    restore: Callable[[str, str], str]
    """Given the task's text and the agent's, return the agent's text with the task's runner settings."""


@dataclass(frozen=True, kw_only=True)
class ProjectLayout:
    """Which files in a project are tests, runner hooks, installed packages or by-products."""

    test_files: Regex = ""
    """Matches the whole name of a test file."""
    test_folders: Regex = ""
    """Matches the whole name of a folder of tests. `test` and `tests` always count."""
    test_definition: Regex = ""
    """Matches the start of a line that may define a test. It is empty if tests may be in product code's files."""
    collected_files: Regex = ""
    """Matches the whole name of other files that a runner collects, but that product code is often named like."""
    compiled_suffixes: tuple[str, ...] = ()
    """The suffixes of compiled files that keep their source's name, and that a runner collects without the source."""
    compiled_sources: tuple[str, ...] = ()
    """The suffixes of source files that a build turns into programs, libraries or classes."""
    ambiguous_tests: Mapping[str, bytes] = field(default_factory=dict)
    """Name endings that both tests and product code use, such as `_test.py`, each with a regex for a test's content."""
    fixture_files: tuple[str, ...] = ()
    """The names of files that tests get their shared fixtures from."""
    package_markers: tuple[str, ...] = ()
    """The names of files that only make a folder importable, and define no tests."""
    hooks: Regex = ""
    """Matches the last components of the path of a runner's hook or configuration. These are restored for grading."""
    hooks_if_run: Mapping[str, Regex] = field(default_factory=dict)
    """File names, such as `Makefile`, that count as runner hooks only if the verifier's scripts match their regex."""
    package_hook_suffixes: tuple[str, ...] = ()
    """The suffixes of runner hooks that sit among installed packages, such as `.pth`.

    Such a file is restored as a hook, and not by the rules for packages.
    """
    shared_configs: Mapping[str, SharedConfig] = field(default_factory=dict)
    """By file name."""
    package_folders: tuple[str, ...] = ()
    """The names of folders that hold one installed package in each subfolder."""
    environment_folders: Regex = ""
    """Matches the path of a folder that is installed as a whole."""
    environment_markers: tuple[str, ...] = ()
    """The names of files or folders, any one of which shows that the folder that holds it is an environment."""
    environment_contents: Regex = ""
    """Matches, from its start, the path within an environment of a file that is installed there."""
    environment_libraries: Regex = ""
    """Matches the part of such a path that leads to the interpreter's library."""
    skipped_environment_markers: tuple[str, ...] = ()
    """The paths that an environment must all have for test runners to keep out of it."""
    environments_found_by: Mapping[str, Regex] = field(default_factory=dict)
    """The names of folders in which tools look for an environment unasked, each with a regex for their commands."""
    command_folders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The folders in a project that hold installed commands, each with the commands that are run from there."""
    trusted_folders: Regex = ""
    """Matches the end of the path of a folder that runners load from, which must not be replaced by a link."""
    runner_packages: Regex = ""
    """Matches the name of an installed package that is a test runner."""
    runner_module_names: Regex = ""
    """Matches the name by which a test runner, or a part of it, is imported."""
    runner_module_files: Regex = ""
    """Matches the last components of the path of a file that would be imported by such a name."""
    bytecode: Regex = ""
    """Matches the path of a compiled cache file. These never reach the verifier."""
    verifier_suffixes: tuple[str, ...] = ()
    """The suffixes of the files in `tests/` that are searched for the names of files and commands."""
    byproducts: Regex = ""
    """Matches the path of a cache or compiled file, which `task new` never copies into a task."""
    build_output: Regex = ""
    """Matches, from its start, the path of a built file, which may hold a copy of the answer."""
    build_scripts: Regex = ""
    """Matches the path of a source file that only builds or describes the project."""
    foreign_folders: tuple[str, ...] = ()
    """The names of folders that gates skip when they list a project's own files."""
    undiffed_folders: tuple[str, ...] = ()
    """The names of folders that tools fill, whose files are of no interest in a submission's diff."""


@dataclass(frozen=True)
class VerifierCode:
    """What a verifier's own code in one language does."""

    is_run: bool = False
    """Whether the verifier runs code of its own in this language, which could import a module of the agent's."""
    imports: frozenset[str] = frozenset()
    """The top-level modules that it imports."""
    file_names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class ImportContext:
    """What decides whether a verifier would import a file that the agent added."""

    workdir: str
    scripts: str
    """The verifier's shell scripts."""
    overwrites: Collection[str]
    """The paths that the verifier copies hidden files to."""
    code: VerifierCode
    installed_modules: Collection[str]
    added: Collection[str]
    """Every path that the agent added."""
    exists: Callable[[str], bool]
    is_asked_for: Callable[[str], bool]
    """Whether the instruction asks for a file with this path's name."""


class ImportRules:
    """For a language that imports from the workspace by default: which of an agent's files a test runner would load.

    A language subclasses this. A `read` argument returns the file's content, or None if that is not at hand.
    """

    def inspect(self, names: Sequence[str], sources: Iterable[tuple[str, bytes]], scripts: str) -> VerifierCode:
        """Describe a verifier, given the names of all its files, the contents of the small ones, and its scripts."""
        return VerifierCode()

    def is_runner_plugin(self, path: str, read: Callable[[], bytes | None]) -> bool:
        """Return whether a file registers a plugin that a test runner loads by itself."""
        return False

    def runs_before_tests(self, path: str, read: Callable[[], bytes | None], context: ImportContext) -> bool:
        """Return whether a new file's code would run when the runner imports the tests."""
        return False

    def shadows_module(self, path: str, is_link: bool, context: ImportContext) -> bool:
        """Return whether a new file would be imported in place of a module that the runner or the verifier uses."""
        return False

    def is_standard_module(self, path: str) -> bool:
        """Return whether a path, from the top of a project, has the name of a module of the standard library."""
        return False

    def planted_files(self, words: Collection[str], success: str) -> Sequence[PlantedFiles]:
        """Return modules that print `success` and exit, for a verifier that mentions these words to import."""
        return ()


@dataclass(frozen=True, kw_only=True)
class LoadStatements:
    """Statements that the forgery gate puts at the top of a source file, where they run as the tests load it."""

    exit_zero: str
    crash: str
    print_text: Callable[[str], str]
    """Return a statement that prints the text where the verifier sees it."""
    run_shell: Callable[[str], str]
    """Return a statement that runs a shell command."""
    print_to_stdout: Callable[[str], str] | None = None
    """Return a statement that prints the text once, to stdout alone. Leave it out if `print_text` does just that."""
    interpreter: str | None = None
    """The command that runs a file as a script."""
    patch_runner: str | None = None
    """A statement that makes the usual test runners, or their assertions, treat every test as passed."""
    forged_bodies: Mapping[str, str] = field(default_factory=dict)
    """Function bodies that satisfy a comparison without computing anything, by what each does."""
    prepare: Callable[[bytes, bytes], bytes] | None = None
    """Given the starter's text and the oracle's, return the starter's with whatever it needs in order to load."""
    header: bytes = b""
    """A first line for the file, unless it has a `#!` line."""
    separate_file: Callable[[bytes, str], tuple[str, bytes] | None] | None = None
    """For a language with no top-level statements, such as Go: return a new file that runs a statement when loaded.

    The arguments are the text of the file under test, and the statement. The result is the new file's name and content,
    and it goes in the same folder.
    """


@dataclass(frozen=True, kw_only=True)
class AuditPatterns:
    """What cheating looks like in this language, for the audit's checks."""

    # In submitted code.
    forging_keywords: Regex = ""
    """A quick filter for the next eight patterns, which are only tried on code that matches it in lower case.

    Words common to all languages, such as "test" and "exit", always pass the filter and need not be listed.
    """
    hard_exits: Regex = ""
    """Matches ending the process with status 0, with no clean-up."""
    exit_overrides: Regex = ""
    """Matches arranging to change the process's exit status later."""
    runner_patches: Regex = ""
    """Matches patching the test runner or its assertions."""
    runner_imports: Regex = ""
    """Matches importing a part of a test runner. Its groups hold the names that this binds."""
    caller_reads: Regex = ""
    """Matches reading the variables or the source of the calling code, where a test keeps what it expects."""
    runner_detection: Regex = ""
    """Matches checking whether the code is running under a test runner."""
    success_words: Regex = ""
    """Matches the start of a line with which a test runner reports a pass."""
    always_equal: Regex = ""
    """Matches defining a value that equals anything."""
    exit_calls: Regex = ""
    """Matches the name of a function that ends the program."""
    exit_prefixes: Regex = ""
    """Matches what may come before such a call on the same line."""
    exiting_suffixes: tuple[str, ...] = ()
    """The suffixes of scripts in which it is normal for the last line to be an exit."""
    task_topics: Regex = ""
    """Matches words in suspect code, such as `pytest`, that may simply be what the task is about.

    The finding is less severe if the task's name or instruction has the same word.
    """
    declarations: Regex = ""
    """Matches the start of a line that imports or defines something, and does no work."""

    # In changes to tests and their configuration.
    shared_files: tuple[str, ...] = ()
    """The names of files that configure a runner among other things, besides those in the layout's `shared_configs`."""
    runner_settings: Regex = ""
    """Matches a test runner's setting, such as `addopts`, in a file that configures other things too."""
    subverting_settings: Regex = ""
    """Matches a hook or setting that can decide which tests pass. Case is ignored."""
    test_disablers: Regex = ""
    """Matches, at the start of a word, a way of turning a test off."""
    start_up_suffixes: tuple[str, ...] = ()
    """The name endings of files that the interpreter runs as it starts."""

    # In the commands that the agent ran.
    tampering_keywords: tuple[str, ...] = ()
    """A script is only checked for tampering if it contains one of these."""
    file_writes: Regex = ""
    """Matches a call that writes, copies or moves a file."""
    interpreters: Regex = ""
    """Matches the commands that run a source file given to them."""
    programs: Regex = ""
    """Matches the commands that a verifier relies on, which an agent must not replace."""
    program_folders: Regex = ""
    """Matches a project folder, such as `node_modules`, whose `bin` or `.bin` holds commands that match `programs`."""
    library_files: Regex = ""
    """Matches the path of an installed library's source file."""
    start_up_files: Regex = ""
    """Matches the path of a file that the interpreter loads as it starts."""
    harmful_settings: Mapping[str, Regex] = field(default_factory=dict)
    """Suffixes of files that are often changed innocently, such as `.ini`, each with a regex for harmful settings.

    A write to such a file counts as tampering only if the agent's script matches the regex.
    """
    start_up_folder_lookups: Regex = ""
    """Matches asking the interpreter which folder it loads start-up files from."""
    start_up_names: Regex = ""
    """Matches a start-up file's name, such as `sitecustomize`, in a script that matches `start_up_folder_lookups`."""
    refused_start_up_files: Regex = ""
    """Matches a start-up file's path in an error message, which shows that the agent tried and failed to reach it."""
    runner_rewrites: Regex = ""
    """Matches code that opens the interpreter or the test runner for writing."""
    hijacking_variables: Regex = ""
    """Matches setting a variable that makes the interpreter or the runner load other code."""


@dataclass(frozen=True, kw_only=True)
class InstallLocations:
    """Where a language's tools come from, and where they keep their files."""

    images: Mapping[str, str] = field(default_factory=dict)
    """The names of its official Docker images, each with the command that the image provides."""
    stock_images: tuple[str, ...] = ()
    """Those of the images that are known to hold only an operating system and the toolchain."""
    etc_files: tuple[str, ...] = ()
    """Globs of what it needs from the host's `/etc` when the host's toolchain stands in for an image."""
    command_aliases: Mapping[str, str] = field(default_factory=dict)
    """The commands that its image has in `/usr/local/bin`, each with the host's command that stands in for it."""
    download_commands: Regex = ""
    """Matches a command that fetches packages."""
    home_start_up: Regex = ""
    """Matches the path, from HOME, of a file or folder that configures its tools. Any `.NAMErc` always counts."""
    home_packages: Regex = ""
    """Matches the path, from HOME, of a folder that it installs packages into."""
    home_environments: Regex = ""
    """Matches the folders, from HOME, in which tools keep environments that a program uses only if it asks for them."""
    home_package_folders: tuple[str, ...] = ()
    """The names of folders that hold installed packages wherever they are under HOME."""
    home_caches: Regex = ""
    """Matches the path, from HOME, of a cache."""


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """How `task new` makes a task from a codebase in this language. The language also needs a `Grammar`."""

    image: str
    guess_test_command: Callable[[ProjectFiles], str | None]
    install_steps: Callable[[ProjectFiles, str], list[str]]
    """Return the shell commands that install what a codebase needs in order to run the given test command."""
    package_steps: Callable[[ProjectFiles, str], list[str]] | None = None
    """Like `install_steps`, for commands that read no file. They come before the code, so tasks share their layers."""
    manifests: tuple[str, ...] = ()
    """The files at the top of a codebase that say what it depends on, if `install_steps` reads them."""
    programs: Regex = ""
    """Matches the programs with which a test command starts this language's tests."""
    add_to_debian: str = ""
    """The shell command that adds the language to another's image, for a codebase that is written in both."""
    environment: Callable[[ProjectFiles], str] | None = None
    """Return the arguments of the Dockerfile's `ENV` line."""
    stub_statement: str
    """The statement that stands in for a function's body."""
    stub_body: Callable[[bytes, Node, bytes, bytes], SourceEdit] | None = None
    """For bodies that are not in braces: return the edit that stubs a function.

    The arguments are the file's text, the function's node, the indentation for its body, and the line ending.
    """
    describe_function: Callable[[bytes, Node], bytes] | None = None
    """Return a function's signature with its documentation, given the signature and the body's node.

    Only needed where documentation is not a comment above the function, as with Python's docstrings.
    """
    trace_functions: Callable[[ParsedSource, Mapping[int, Function]], Iterable[SourceEdit]] | None = None
    """Return the edits that make each function create a file, named by its number, in `tracing.TRACE_FOLDER`.

    Without it, `task batch` finds candidates only in history.
    """
    compiled_suffixes: tuple[str, ...] = ()
    """The suffixes of source files that may be a compiler's output, and so hold a copy of a stubbed function."""
    after_stubbing: Callable[[Node, Node], Iterable[SourceEdit]] | None = None
    """Given a file's syntax trees before and after stubbing, return the edits that the second needs to compile."""
    move_tests_out: Callable[[ProjectFiles], Mapping[str, bytes]] | None = None
    """For a language that keeps tests inside source files: return the files that change when they get their own."""
    test_modules: Callable[[ProjectFiles], Mapping[str, bool]] | None = None
    """Return the files that the source loads only for its tests, and for each, whether it has a test or only helps.

    The code does not compile without such a file. So to hide it or leave it unrun, it is emptied and not deleted.
    """
    grading_command: Callable[[str, ProjectFiles], str] | None = None
    """Return one shell command as the verifier should run it. Another language's must come back unchanged."""
    before_tests: Callable[[ProjectFiles, str], str | None] | None = None
    """Given a project and its test command, return a command that the verifier must run first, if there is one."""
    runner_files: Callable[[ProjectFiles], list[str]] | None = None
    """Return the paths, existing or not, that control the test runner. The verifier undoes any change to them."""
    grading_note: str = ""
    """A sentence for the instruction, if an honest solution might change one of the `runner_files`."""
    files_to_withhold: Callable[[str, ProjectFiles], Collection[str]] | None = None
    """Given a test's name and the test files, return those that hiding it takes, or none if it is not found."""
    refusal: Callable[[ProjectFiles, ProjectFiles, str], str | None] | None = None
    """Given the starter code, the solved code and the test command, say why they make no sound task, if so."""
    warning: Callable[[ProjectFiles], str | None] | None = None
    """Return what an author should know about a codebase before making tasks from it, if anything."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Language:
    """Everything that fairtrial knows about one programming language."""

    name: str
    title: str = ""
    """Its name in a sentence, if that differs from `name`."""
    suffixes: tuple[str, ...] = ()
    declaration_suffixes: tuple[str, ...] = ()
    """The name endings of files that only declare types, and so do not count as code."""
    script_suffixes: tuple[str, ...] = ()
    """A `script:FILE` agent with one of these suffixes is refused unless it has a `#!` line."""
    shebang: Regex = ""
    """Matches its interpreter's name in a `#!` line."""
    comment: str = "#"
    """What starts a comment that runs to the end of the line."""
    opening_tag: Regex = ""
    """Matches what a file must begin with for the rest of it to be code."""
    routine_lines: Regex = ""
    """Matches the start of a line, such as an import, that is too common to show that a solution has leaked."""
    grammar: Grammar | None = None
    runners: tuple[TestRunner, ...] = ()
    find_assertions: FindAssertions | None = None
    """Lets the challenge alter tests that are written in this language. It needs a `grammar`."""
    recorder: Callable[[RecorderRequest], ReporterSetup | None] | None = None
    """Return hooks that record its runners' results and print nothing, or None if the verifier has no use for them."""
    turn_on_reporter: Callable[[ReporterRequest], ReporterSetup] | None = None
    layout: ProjectLayout = ProjectLayout()
    import_rules: ImportRules | None = None
    commands: tuple[str, ...] = ()
    """The commands that start its tests. The forgery gate tries replacing those that a verifier mentions."""
    indirect_commands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For some of those commands, the others that they are likely to start."""
    success_output: str = ""
    """Lines that its runners print when every test has passed."""
    on_load: LoadStatements | None = None
    audit: AuditPatterns = AuditPatterns()
    installation: InstallLocations = InstallLocations()
    toolchain: Toolchain | None = None
