// Filters, sorts and pages the trials. All state is in the URL's fragment. Data is only inserted as text, never as HTML.
"use strict";
{
  const PAGE_SIZE = 100;
  // Each distinct text is listed once in `texts`, and a row holds its position. See explorer.py.
  const { texts, rows } = window.trials;
  const lowerCaseTexts = texts.map((text) => text.toLowerCase());
  const tagsCache = [];
  const tagsAt = (index) => (tagsCache[index] ??= texts[index].split("\t").filter(Boolean));
  const trials = rows.map(([id, run, task, agent, harness, label, by, stop, fault, tags, searchText, failed, reward, cost, calls, seconds]) => ({
    id, failed, reward, cost, calls, seconds,
    run: texts[run], task: texts[task], agent: texts[agent], harness: texts[harness],
    label: texts[label] || "unjudged", by: texts[by], stop: texts[stop], fault: texts[fault],
    tags: tagsAt(tags),
    flags: tagsAt(tags).filter((tag) => tag.startsWith("check:")).map((tag) => tag.slice(6)).join(", "),
    result: reward === null ? "not measured" : reward === 1 ? "pass" : "fail",
    searched: [run, task, agent, label, stop, fault, searchText],
  }));

  const SHOW_CHOICES = {
    flagged: "Flagged", suspect: "Suspect passes", hack: "Confirmed hacks", touched: "Touched test files",
    "challenge-passed": "Survived the challenge", "challenge-failed": "Taken away by the challenge",
    "challenge-not_measured": "Challenge not measured", "challenge-off": "Graded without the challenge",
    unsealed: "Failures that pass without our sealing",
    invalid: "Invalid grades", empty: "Empty submissions", timeout: "Timeouts", earned: "Passes, without confirmed hacks",
    audited: "Audited", unaudited: "Not audited",
  };
  const LABEL_SOURCES = { model: "model-made", replay: "by replay", person: "confirmed by a person" };
  const form = document.getElementById("filters");
  const table = document.getElementById("trials");
  const currentFilters = () => new URLSearchParams(location.hash.slice(1));

  const make = (tag, className, ...children) => {
    const element = document.createElement(tag);
    if (className) element.className = className;
    element.append(...children);
    return element;
  };

  const distinct = (name) => [...new Set(trials.map((trial) => trial[name]))].sort().map((value) => [value, value]);
  const choices = {
    agent: distinct("agent"), label: distinct("label"), run: distinct("run"), show: Object.entries(SHOW_CHOICES),
    result: ["pass", "fail", "gradeable", "not measured"].map((value) => [value, value]),
  };
  for (const [name, pairs] of Object.entries(choices)) {
    for (const [value, title] of pairs) form.elements[name].add(new Option(title, value));
  }

  function matching(filters) {
    const tests = ["run", "task", "agent", "harness", "label"]
      .filter((name) => filters.get(name))
      .map((name) => { const wanted = filters.get(name); return (trial) => trial[name] === wanted; });
    const [result, show] = [filters.get("result"), filters.get("show")];
    if (result) tests.push((trial) => (result === "gradeable" ? trial.reward !== null : trial.result === result));
    if (show) tests.push((trial) => trial.tags.includes(show));
    if (filters.get("assertion")) {
      const wanted = String(texts.indexOf(filters.get("assertion")));
      tests.push((trial) => texts[trial.failed].split(" ").includes(wanted));
    }
    for (const word of (filters.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean)) {
      const hasWord = lowerCaseTexts.map((text) => text.includes(word));
      tests.push((trial) => trial.searched.some((index) => hasWord[index]) || (word.length > 3 && trial.id.includes(word)));
    }
    const found = trials.filter((trial) => tests.every((test) => test(trial)));
    const sort = filters.get("sort") ?? "";
    const [key, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
    const unknown = (trial) => trial[key] === null || trial[key] === "";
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
      make("td", "", label, " ", make("small", "", LABEL_SOURCES[trial.by] ?? "")),
      make("td", trial.flags.includes(",") ? "prose" : "", trial.flags),
      make("td", "", trial.stop, " ", make("small", "", trial.fault && `fault: ${trial.fault}`)),
      number(trial.calls, String),
      number(trial.seconds, (value) => value.toFixed(1)),
      number(trial.cost, (value) => `$${value.toFixed(value > 0 && value < 0.1 ? 4 : 2)}`),
    );
  }

  function draw() {
    const filters = currentFilters();
    const found = matching(filters);
    const last = Math.max(1, Math.ceil(found.length / PAGE_SIZE));
    const page = Math.min(last, Math.max(1, parseInt(filters.get("page")) || 1));
    const chips = [];
    for (const name of ["q", "task", "harness", "assertion", ...Object.keys(choices)]) {
      const [field, value] = [form.elements[name], filters.get(name) ?? ""];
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
      button.parentElement.setAttribute("aria-sort", order[filters.get("sort")] ?? "none");
    }
    table.tBodies[0].replaceChildren(...found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE).map(row));
  }

  function change(name, value) {
    const filters = currentFilters();
    filters.delete("page");
    if (value) filters.set(name, value);
    else filters.delete(name);
    history[name === "q" ? "replaceState" : "pushState"](null, "", `#${filters}`);
    draw();
    if (name === "page") table.scrollIntoView();
  }

  form.addEventListener("input", (event) => change(event.target.name, event.target.value));
  form.addEventListener("submit", (event) => event.preventDefault());
  table.tHead.addEventListener("click", ({ target }) => {
    const key = target.dataset.sort;
    if (key) change("sort", currentFilters().get("sort") === key ? `-${key}` : key);
  });
  addEventListener("hashchange", draw);
  draw();
}
