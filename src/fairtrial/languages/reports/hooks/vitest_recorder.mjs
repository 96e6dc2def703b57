// A Vitest reporter that records each result. node_recorder.cjs adds it to Vitest's command line.
import recorder from "./node_recorder.cjs";

const STATUSES = { pass: "passed", fail: "failed" };

export default class VitestRecorder {
  onInit() {
    this.record = recorder.beginRun("vitest");
  }

  // Vitest calls this up to version 3.
  onFinished(files = []) {
    if (this.hasFinished) return;
    this.hasFinished = true;
    // Files end in any order, and tests that share a name are numbered in the order of the recording.
    for (const file of [...files].sort((a, b) => a.name.localeCompare(b.name))) this.recordTasks(file, [file.name]);
    this.record("end", 0);
  }

  // Vitest calls this from version 3 on.
  onTestRunEnd(modules) {
    this.onFinished(modules.map((module) => module.task));
  }

  recordTasks(suite, titles) {
    for (const task of suite.tasks) {
      if (task.tasks) this.recordTasks(task, [...titles, task.name]);
      else this.record(STATUSES[task.result?.state] || "skipped", recorder.joined([...titles, task.name]));
    }
  }
}
