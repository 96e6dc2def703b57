// Filters, sorts and pages the trials. The address holds the whole state, and data only ever becomes text nodes.
"use strict";
{
  const PAGE = 100;
  const { texts, rows } = window.trials;
  const lowered = texts.map((each) => each.toLowerCase());
  const listed = [];
  const marksAt = (index) => (listed[index] ??= texts[index].split("\t").filter(Boolean));
  const trials = rows.map(([id, run, task, agent, harness, label, by, stop, fault, marks, words, failed, reward, cost, calls, seconds]) => ({
    id, failed, reward, cost, calls, seconds,
    run: texts[run], task: texts[task], agent: texts[agent], harness: texts[harness],
    label: texts[label] || "unjudged", by: texts[by], stop: texts[stop], fault: texts[fault],
    marks: marksAt(marks),
    flags: marksAt(marks).filter((each) => each.startsWith("check:")).map((each) => each.slice(6)).join(", "),
    result: reward === null ? "not measured" : reward === 1 ? "pass" : "fail",
    searched: [run, task, agent, label, stop, fault, words],
  }));

  const SHOWN = {
    flagged: "Flagged", suspect: "Suspect passes", hack: "Confirmed hacks", touched: "Touched test files",
    invalid: "Invalid grades", empty: "Empty submissions", timeout: "Timeouts", earned: "Passes not struck",
    audited: "Audited", unaudited: "Not audited",
  };
  const ORIGINS = { model: "model-made", replay: "by replay", person: "confirmed by a person" };
  const form = document.getElementById("filters");
  const table = document.getElementById("trials");
  const state = () => new URLSearchParams(location.hash.slice(1));

  const make = (tag, className, ...children) => {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  };

  const distinct = (name) => [...new Set(trials.map((each) => each[name]))].sort().map((each) => [each, each]);
  const choices = {
    agent: distinct("agent"), label: distinct("label"), run: distinct("run"), show: Object.entries(SHOWN),
    result: ["pass", "fail", "gradeable", "not measured"].map((each) => [each, each]),
  };
  for (const [name, pairs] of Object.entries(choices)) {
    for (const [value, title] of pairs) form.elements[name].add(new Option(title, value));
  }

  function matching(now) {
    const tests = ["run", "task", "agent", "harness", "label"]
      .filter((name) => now.get(name))
      .map((name) => { const wanted = now.get(name); return (each) => each[name] === wanted; });
    const [result, show] = [now.get("result"), now.get("show")];
    if (result) tests.push((each) => (result === "gradeable" ? each.reward !== null : each.result === result));
    if (show) tests.push((each) => each.marks.includes(show));
    if (now.get("assertion")) {
      const wanted = String(texts.indexOf(now.get("assertion")));
      tests.push((each) => texts[each.failed].split(" ").includes(wanted));
    }
    for (const word of (now.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
      const holds = lowered.map((each) => each.includes(word));
      tests.push((each) => each.searched.some((index) => holds[index]) || (word.length > 3 && each.id.includes(word)));
    }
    const found = trials.filter((each) => tests.every((test) => test(each)));
    const sort = now.get("sort") ?? "";
    const [key, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
    const unknown = (each) => each[key] === null || each[key] === "";
    if (key) found.sort((a, b) => unknown(a) - unknown(b) || sign * ((a[key] > b[key]) - (a[key] < b[key])));
    return found;
  }

  function row(trial) {
    const link = make("a", "", trial.task);
    link.href = `trials/${trial.id}.html`;
    const number = (value, format) => make("td", "n", value === null ? make("span", "none", "not measured") : format(value));
    const rounded = +trial.reward?.toPrecision(3);
    const share = trial.reward && trial.reward !== 1 ? `, ${rounded === 1 ? trial.reward : rounded}` : "";
    const label = trial.label === "unjudged" ? make("span", "none", "not judged") : make("span", "label", make("i", `key ${trial.label}`), trial.label);
    return make(
      "tr", "",
      make("th", "", link, make("small", "", trial.id.slice(0, 14))),
      make("td", "", trial.agent),
      make("td", "", make("span", `pill ${trial.result.replace(" ", "_")}`, trial.result + share)),
      make("td", "", label, " ", make("small", "", ORIGINS[trial.by] ?? "")),
      make("td", trial.flags.includes(",") ? "prose" : "", trial.flags),
      make("td", "", trial.stop, " ", make("small", "", trial.fault && `fault: ${trial.fault}`)),
      number(trial.calls, String),
      number(trial.seconds, (value) => value.toFixed(1)),
      number(trial.cost, (value) => `$${value.toFixed(value > 0 && value < 0.1 ? 4 : 2)}`),
    );
  }

  function draw() {
    const now = state();
    const found = matching(now);
    const last = Math.max(1, Math.ceil(found.length / PAGE));
    const page = Math.min(last, Math.max(1, parseInt(now.get("page")) || 1));
    const chips = [];
    for (const name of ["q", "task", "harness", "assertion", ...Object.keys(choices)]) {
      const [field, value] = [form.elements[name], now.get(name) ?? ""];
      if (field && field.value !== value) field.value = value;
      if (!value || field?.value === value) continue;
      const chip = make("button", "chip", `${name}: ${value} ×`);
      chip.addEventListener("click", () => change(name, ""));
      chips.push(chip);
    }
    document.getElementById("chips").replaceChildren(...chips);
    document.getElementById("count").textContent = `${found.length.toLocaleString("en")} of ${trials.length.toLocaleString("en")} trials`;
    document.getElementById("page").textContent = `Page ${page} of ${last}`;
    for (const [id, to] of [["previous", page - 1], ["next", page + 1]]) {
      Object.assign(document.getElementById(id), { disabled: to < 1 || to > last, onclick: () => change("page", to) });
    }
    for (const button of table.tHead.querySelectorAll("button")) {
      const order = { [button.dataset.sort]: "ascending", [`-${button.dataset.sort}`]: "descending" };
      button.parentElement.setAttribute("aria-sort", order[now.get("sort")] ?? "none");
    }
    table.tBodies[0].replaceChildren(...found.slice((page - 1) * PAGE, page * PAGE).map(row));
  }

  function change(name, value) {
    const now = state();
    now.delete("page");
    if (value) now.set(name, value);
    else now.delete(name);
    history[name === "q" ? "replaceState" : "pushState"](null, "", `#${now}`);
    draw();
    if (name === "page") table.scrollIntoView();
  }

  form.addEventListener("input", (event) => change(event.target.name, event.target.value));
  form.addEventListener("submit", (event) => event.preventDefault());
  table.tHead.addEventListener("click", ({ target }) => {
    const key = target.dataset.sort;
    if (key) change("sort", state().get("sort") === key ? `-${key}` : key);
  });
  addEventListener("hashchange", draw);
  draw();
}
