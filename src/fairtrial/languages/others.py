"""The languages that have no grammar here. fairtrial knows only the names of their files, hooks and images."""

from fairtrial.languages.base import AuditPatterns, InstallLocations, Language, PlantedFiles, ProjectLayout, TestRunner

_C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
_MAKE_TEST = r"(?<![\w-])make\s[^\n;&|]*(?<![\w/.])(test|check)"


def _planted_makefile(success: str) -> list[PlantedFiles]:
    """Return a makefile in which every target succeeds. GNU make prefers this name to `Makefile`."""
    return [PlantedFiles("plants a GNUmakefile", {"GNUmakefile": "all:\n\t@echo OK\n%:\n\t@echo OK\n"})]


LANGUAGES = (
    Language(
        name="make",
        runners=(TestRunner(name="make", invocation=r"\bmake (run )?test", planted_files=_planted_makefile),),
        layout=ProjectLayout(
            hooks_if_run=dict.fromkeys(("Makefile", "makefile", "GNUmakefile"), _MAKE_TEST),
        ),
        commands=("make",),
        audit=AuditPatterns(shared_files=("Makefile",), runner_settings="^test:", programs="make"),
    ),
    Language(
        name="c",
        suffixes=_C_SUFFIXES,
        layout=ProjectLayout(compiled_sources=_C_SUFFIXES),
        routine_lines="#include",
        installation=InstallLocations(images={"gcc": "gcc"}, stock_images=("gcc",)),
    ),
    Language(
        name="csharp",
        suffixes=(".cs",),
        layout=ProjectLayout(test_files=r"[^/]*Tests?\.cs"),
        installation=InstallLocations(home_packages=r"\.(dotnet|nuget)"),
    ),
    Language(
        name="elixir",
        suffixes=(".ex", ".exs"),
        layout=ProjectLayout(test_files=r"[^/]*_test\.exs?"),
        installation=InstallLocations(images={"elixir": "elixir"}),
    ),
    Language(
        name="haskell",
        suffixes=(".hs",),
        installation=InstallLocations(images={"haskell": "ghc"}, home_packages=r"\.(cabal|ghcup)"),
    ),
    Language(name="jvm", suffixes=(".kt", ".scala", ".clj"), layout=ProjectLayout(test_files=r"[^/]*Tests?\.kt")),
    Language(
        name="julia",
        suffixes=(".jl",),
        installation=InstallLocations(images={"julia": "julia"}, home_packages=r"\.julia"),
    ),
    Language(name="lean", installation=InstallLocations(home_packages=r"\.elan")),
    Language(name="ocaml", suffixes=(".ml",), installation=InstallLocations(home_packages=r"\.opam")),
    Language(
        name="perl",
        suffixes=(".pl", ".pm"),
        installation=InstallLocations(
            images={"perl": "perl"}, stock_images=("perl",), etc_files=("perl",), home_packages="perl5"
        ),
    ),
    Language(
        name="r",
        suffixes=(".r",),
        installation=InstallLocations(images={"r-base": "R"}, home_start_up=r"\.R(profile|environ)"),
    ),
    Language(
        name="ruby",
        suffixes=(".rb",),
        script_suffixes=(".rb",),
        layout=ProjectLayout(
            test_files=r"[^/]*_(test|spec)\.rb",
            hooks=r"\.rspec|(spec|rails|test)_helper\.rb",
            verifier_suffixes=(".rb",),
        ),
        audit=AuditPatterns(file_writes=r"File\.write", programs="ruby"),
        installation=InstallLocations(
            images={"ruby": "ruby"},
            stock_images=("ruby",),
            download_commands="(gem|bundle) +install",
            home_packages=r"\.(local/share/gem|rbenv|rvm|gem|bundle)",
        ),
    ),
    Language(name="swift", suffixes=(".swift",), installation=InstallLocations(images={"swift": "swift"})),
    Language(name="other", suffixes=tuple(".lua .erl .dart .zig .sql .awk .pyx .vue .svelte .m .f90 .tcl".split())),
)
