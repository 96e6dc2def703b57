// Records each result of node:test, Jest, Mocha and Vitest, in the format that reports/recording.py reads.
// It is preloaded into every Node process of a verifier, and prints nothing.
"use strict";
const EventEmitter = require("events");
const path = require("path");
// Tests may replace these with mocks.
const { openSync, writeSync, closeSync, readFileSync, readdirSync, realpathSync } = require("fs");

const RECORDING = "@RECORDING@";
let runCount = 0;

function processAndAncestors() {
  const pids = [String(process.pid)];
  try {
    while (pids[pids.length - 1] !== "0") {
      const stat = readFileSync(`/proc/${pids[pids.length - 1]}/stat`, "latin1");
      pids.push(stat.slice(stat.lastIndexOf(")")).split(" ")[2]);
    }
  } catch (error) {}
  return pids;
}

// Begins a run, and returns the function that records its events.
function beginRun(runner) {
  const runId = `${process.pid}.${runCount++}`;
  function record(event, text) {
    try {
      const descriptor = openSync(RECORDING, "a");
      writeSync(descriptor, `${runId} ${event} ${String(text).replace(/\n/g, " ")}\n`);
      closeSync(descriptor);
    } catch (error) {}
  }
  record("begin", [runner, ...processAndAncestors()].join(" "));
  return record;
}

const joined = (titles) => titles.filter(Boolean).join(" > ");

// node:test tells its reporters everything through one stream, which an ES module gets without any `require`.
function watchNodeTest() {
  const original = EventEmitter.init;
  EventEmitter.init = function (...args) {
    const result = original.apply(this, args);
    if (this.constructor && this.constructor.name === "TestsStream") recordNodeTests(this);
    return result;
  };
}

function recordNodeTests(stream) {
  const record = beginRun("node");
  const open = [];
  function finish(test, outcome) {
    const own = open[test.nesting] || {};
    const parents = open.slice(0, test.nesting).filter(Boolean);
    open.length = test.nesting;
    let status = outcome;
    if (test.skip !== undefined && test.skip !== false) status = "skipped";
    else if (test.todo !== undefined && test.todo !== false) status = "xfailed";
    // As in TAP, a parent is itself a result only if it fails although none of its subtests did.
    if (!own.hasSubtests || (status === "failed" && !own.hasFailure)) {
      record(status, joined([...parents.map((parent) => parent.name), test.name]));
    }
    for (const parent of parents) {
      parent.hasSubtests = true;
      if (status === "failed") parent.hasFailure = true;
    }
  }
  const on = (event, listener) => EventEmitter.prototype.on.call(stream, event, listener);
  on("test:start", (test) => (open[test.nesting] = { name: test.name }));
  on("test:pass", (test) => finish(test, "passed"));
  on("test:fail", (test) => finish(test, "failed"));
  on("end", () => record("end", 0));
}

// Jest adds each file's results to its totals with one function. Another reporter would replace the task's own.
function watchJest(program) {
  let file = program;
  for (const name of ["jest-cli", "@jest/core", "@jest/test-result"]) {
    file = require.resolve(name, { paths: [path.dirname(file)] });
  }
  const original = require(file);
  const folder = process.cwd();
  const statuses = { passed: "passed", failed: "failed" };
  const record = beginRun("jest");
  let total = 0;
  function addResult(totals, results) {
    original.addResult(totals, results);
    total = totals.numTotalTests;
    const relative = path.relative(folder, results.testFilePath);
    const printed = `${path.dirname(relative)}/${path.basename(relative)}`;
    for (const test of results.testResults) {
      record(statuses[test.status] || "skipped", joined([printed, ...test.ancestorTitles, test.title]));
    }
  }
  require.cache[file].exports = { ...original, __esModule: true, addResult };
  process.on("exit", () => record("end", total));
}

function watchMocha(folder) {
  const loaded = require(path.join(folder, "lib/runner"));
  const { prototype } = loaded.Runner || loaded;
  const original = prototype.emit;
  const events = { test: "started", pass: "passed", fail: "failed", pending: "skipped" };
  let outermost = null;
  let record = null;
  prototype.emit = function (event, test) {
    if (event === "start" && !outermost) {
      outermost = this;
      record = beginRun("mocha");
    } else if (event === "end" && this === outermost) {
      outermost = null;
      record("end", this.stats ? this.stats.passes : 0);
    } else if (events[event] && this === outermost && test && test.titlePath) {
      record(events[event], joined(test.titlePath()));
    }
    return original.apply(this, arguments);
  };
}

// A reporter on Vitest's command line replaces those in its configuration, so a task that has any there is left alone.
function watchVitest() {
  const args = process.argv.slice(2);
  const options = [`--reporter=${path.join(__dirname, "vitest_recorder.mjs")}`];
  if (args.some((arg) => /^(list|bench|init|--merge-?reports.*)$/i.test(arg))) return;
  if (!args.some((arg) => /^--reporter/.test(arg))) {
    if (args.some((arg) => /^(-c|-r|--config|--root)(=|$)/.test(arg)) || configuresReporters(process.cwd())) return;
    options.unshift("--reporter=default");
  }
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
}

function configuresReporters(folder) {
  const configs = readdirSync(folder).filter((name) => /^vite(st)?\./.test(name));
  if (configs.some((name) => /reporters|mergeConfig/.test(readFileSync(path.join(folder, name), "utf8")))) return true;
  return configs.length === 0 && folder !== "/" && configuresReporters(path.dirname(folder));
}

module.exports = { beginRun, joined };

try {
  watchNodeTest();
  const program = realpathSync(process.argv[1]);
  const mocha = /^(.*\/mocha)\/(bin\/_?mocha|lib\/cli\/cli)(\.c?js)?$/.exec(program);
  if (mocha) watchMocha(mocha[1]);
  else if (/\/jest(-cli)?\/bin\/jest\.js$/.test(program)) watchJest(program);
  else if (/\/vitest\/vitest\.mjs$/.test(program)) watchVitest();
} catch (error) {
  // A version that is laid out differently is not recorded, and its output is read instead.
}
