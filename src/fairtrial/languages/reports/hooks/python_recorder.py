"""Records each result of pytest and unittest, in the format that `reports/recording.py` reads.

This runs in the sandbox, on any Python from 3.4 on. It prints nothing, imports nothing new, and is never on the stack
while a test runs.
"""

import os
import sys

RECORDING = "@RECORDING@"
# Tests may replace these with mocks.
os_open, os_read, os_write, os_close, getpid = os.open, os.read, os.write, os.close, os.getpid
relpath = os.path.relpath


def process_and_ancestors():
    pids = [str(getpid())]
    try:
        while pids[-1] != "0":
            descriptor = os_open("/proc/" + pids[-1] + "/stat", os.O_RDONLY)
            stat = os_read(descriptor, 1000)
            os_close(descriptor)
            pids.append(stat.rpartition(b")")[2].split()[1].decode())
    except (OSError, IndexError):
        pass
    return pids


class RunRecorder:
    """Records one run of a test runner."""

    def __init__(self, runner):
        self.run_id = str(getpid()) + "." + runner
        self.last_line = None
        self.record("begin", " ".join([runner] + process_and_ancestors()))

    def record(self, event, text):
        line = " ".join([self.run_id, event, str(text).replace("\n", " ")]) + "\n"
        if line == self.last_line:
            return
        self.last_line = line
        try:
            # The file is opened each time, because tests may close or count the open files.
            descriptor = os_open(RECORDING, os.O_WRONLY | os.O_APPEND)
            try:
                os_write(descriptor, line.encode("utf-8", "replace"))
            finally:
                os_close(descriptor)
        except OSError:
            pass


class PytestRecorder:
    """A pytest plugin. With xdist, the first process is told of every worker's results."""

    current = None

    def __init__(self, config):
        self.config = config
        self.run = None
        self.root = str(getattr(config, "rootpath", None) or config.rootdir)
        self.start_folder = str(
            getattr(getattr(config, "invocation_params", None), "dir", None) or config.invocation_dir
        )

    def name_of(self, nodeid):
        """Return a test's name as pytest prints it, with a path that starts from where pytest was run."""
        path, separator, rest = str(nodeid).replace("::()::", "::").partition("::")
        if self.root != self.start_folder:
            path = relpath(self.root + "/" + path, self.start_folder)
        return path + separator + rest

    def pytest_sessionstart(self):
        self.run = RunRecorder("pytest")

    def pytest_runtest_logstart(self, nodeid):
        self.run.record("started", self.name_of(nodeid))

    def pytest_runtest_logreport(self, report):
        is_subtest = hasattr(report, "context")
        if report.failed:
            status = "failed"
        elif is_subtest:
            return
        elif report.skipped:
            status = "xfailed" if hasattr(report, "wasxfail") else "skipped"
        elif report.passed and report.when == "call":
            status = "passed"
        else:
            return
        self.run.record(status, self.name_of(report.nodeid))

    def pytest_unconfigure(self):
        PytestRecorder.current = None
        if self.run:
            terminal = self.config.pluginmanager.getplugin("terminalreporter")
            passes = getattr(terminal, "stats", {}).get("passed", ())
            self.run.record("end", len({getattr(report, "nodeid", None) for report in passes}))


def watch_pytest(module):
    original = module.Session.__init__

    def __init__(self, config, *args, **kwargs):
        original(self, config, *args, **kwargs)
        if PytestRecorder.current or hasattr(config, "workerinput"):
            return
        try:
            PytestRecorder.current = PytestRecorder(config)
            config.pluginmanager.register(PytestRecorder.current, "result-recorder")
        except Exception:  # A version that works differently is not recorded, and its output is read instead.
            pass

    module.Session.__init__ = __init__


UNITTEST_EVENTS = {
    "startTest": "started",
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "xfailed",
    "addUnexpectedSuccess": "failed",
    "addFailure": "failed",
    "addError": "failed",
    "addSubTest": "failed",
}


class UnittestRecorder:
    """Follows the calls on a runner's `TestResult`. Django's runner and most others have a subclass of that."""

    def __init__(self):
        self.result = None
        self.run = None
        self.watched = set()

    def watch(self, result_class):
        """Wrap the methods of a class and of all its bases, since a subclass need not call the method it overrides."""
        for base in set(result_class.__mro__) - self.watched:
            self.watched.add(base)
            for name in ["startTestRun", "stopTestRun"] + list(UNITTEST_EVENTS):
                method = vars(base).get(name)
                if isinstance(method, type(watch_pytest)):
                    setattr(base, name, self.wrapped(name, method))

    def wrapped(self, name, method):
        def wrapper(result, *args, **kwargs):
            try:
                self.notice(name, result, args)
            except Exception:  # A test may be any object, and recording it must never break the run.
                pass
            return method(result, *args, **kwargs)

        return sys.modules["functools"].update_wrapper(wrapper, method)

    def notice(self, name, result, args):
        if name == "startTestRun":
            if self.result is None:
                self.result = result
                self.run = RunRecorder("unittest")
        elif result is not self.result:
            return
        elif name == "stopTestRun":
            self.result = None
            self.run.record("end", result.testsRun)
        elif name != "addSubTest" or args[2] is not None:
            test = args[0]
            if type(test).__name__ == "_SubTest":
                test = test.test_case
            self.run.record(UNITTEST_EVENTS[name], test.id())


def watch_unittest(module):
    recorder = UnittestRecorder()
    original = module.TestResult.__init__

    def __init__(self, *args, **kwargs):
        recorder.watch(type(self))
        original(self, *args, **kwargs)

    module.TestResult.__init__ = __init__


class RunnerImportWatcher:
    """An entry for `sys.meta_path` that adds the recorder to a runner, once something imports that runner."""

    watchers = {"_pytest.main": watch_pytest, "unittest.result": watch_unittest}

    def find_spec(self, name, path=None, target=None):
        if name not in self.watchers:
            return None
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec:
                    self.watch_after_loading(name, spec.loader)
                    return spec
        return None

    def watch_after_loading(self, name, loader):
        original = getattr(loader, "exec_module", None)

        def exec_module(module):
            del loader.exec_module
            original(module)
            self.watchers[name](module)

        if original:
            loader.exec_module = exec_module


if not any(type(finder).__name__ == "RunnerImportWatcher" for finder in sys.meta_path):
    sys.meta_path.insert(0, RunnerImportWatcher())
