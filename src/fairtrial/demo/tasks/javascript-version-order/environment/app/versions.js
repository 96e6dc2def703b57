"use strict";

function parse(version) {
  const [, release, label = ""] = version.match(/^([^-]+)(?:-(.+))?$/);
  return { parts: release.split("."), label };
}

function order(a, b) {
  return a < b ? -1 : a > b ? 1 : 0;
}

function compare(left, right) {
  const [a, b] = [parse(left), parse(right)];
  for (let i = 0; i < 3; i++) {
    if (a.parts[i] !== b.parts[i]) return order(a.parts[i], b.parts[i]);
  }
  return order(a.label, b.label);
}

function newest(versions) {
  return [...versions].sort(compare).at(-1);
}

module.exports = { compare, newest };
