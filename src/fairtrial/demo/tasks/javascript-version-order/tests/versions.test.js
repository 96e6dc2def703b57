const assert = require("node:assert");
const { execFileSync } = require("node:child_process");
const test = require("node:test");

// The submission runs in a process of its own, so that it cannot end or patch the tests.
function call(name, ...values) {
  const code = `console.log(JSON.stringify(require("/app/versions.js").${name}(...${JSON.stringify(values)})))`;
  return JSON.parse(execFileSync(process.execPath, ["-e", code]));
}

test("parts are numbers", () => assert.strictEqual(call("compare", "1.10.0", "1.9.0"), 1));
test("equal versions tie", () => assert.strictEqual(call("compare", "3.1.4", "3.1.4"), 0));
test("a pre-release comes first", () => assert.strictEqual(call("compare", "2.0.0-beta", "2.0.0"), -1));
test("pre-releases go by label", () => assert.strictEqual(call("compare", "2.0.0-rc", "2.0.0-beta"), 1));
test("newest", () => assert.strictEqual(call("newest", ["1.9.0", "1.10.0-rc", "1.10.0", "1.2.0"]), "1.10.0"));
