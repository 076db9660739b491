// Two runs side by side, as `nni-airflow compare` has them.

/**
 * @typedef {{ number: number, value: number, spread: number?, parameters: unknown }} Scored
 * @typedef {{ key: string, values: unknown[] }} Difference
 * @typedef {{ files: { name: string, change: string, diff: string? }[]?, problem: string? }} CodeChanges
 *
 * @typedef {object} ComparedRun
 * @property {string} runId
 * @property {number} date
 * @property {string} status
 * @property {number} trials
 * @property {string} metric
 * @property {string?} mode
 * @property {Scored?} best
 * @property {import("./contest.js").Contest?} contest
 * @property {Scored[]} scores
 *
 * @typedef {{ runs: ComparedRun[], code: CodeChanges?, config: Difference[], searchSpace: Difference[], inputs: Difference[] }} Comparison
 */

const MOST_FILES = 200;

/**
 * @param {string} title
 * @param {unknown[]} content
 */
const part = (title, ...content) => h("section", { class: "stack", "aria-label": title }, h("h2", {}, title), content);

/**
 * @param {string} title
 * @param {ComparedRun[]} runs
 * @param {[string, string[]][]} lines
 */
function sideBySide(title, runs, lines) {
  const rows = lines.map(([name, texts]) => [h("th", { scope: "row", title: name }, name), ...texts]);
  const headings = [h("th", { "aria-label": "Name" }), ...runs.map(({ runId }) => runId)];
  return part(title, rows.length ? scrolling(`Table of ${title}`, table(headings, rows)) : h("p", { class: "muted" }, "No change."));
}

/** @param {ComparedRun[]} runs */
function describeResults(runs) {
  const flats = runs.map(({ best }) => flatten(best?.parameters ?? {}));
  const format = formatFor(runs.flatMap(({ best, contest }) => [best?.value, contest?.champion?.value, contest?.challenger?.mean]));
  /** @type {[string, string[]][]} */
  const lines = [
    ["date", runs.map(({ date }) => when(date))],
    ["state", runs.map(({ status }) => inWords(status))],
    ["trials", runs.map(({ trials }) => String(trials))],
    ["objective", runs.map(({ mode, metric }) => `${mode ?? "measure"} ${metric === "default" ? "score" : metric}`)],
    ["champion", runs.map(({ contest }) => (contest ? `${contest.change}. ${contest.reason}` : ""))],
    ["standing champion", runs.map(({ contest }) => format(contest?.champion?.value ?? undefined))],
    ["challenger", runs.map(({ contest }) => contest?.challenger).map((one) => (one ? `#${one.trial}: ${format(one.mean)}\n${summarize(one.parameters)}` : ""))],
    ["best trial", runs.map(({ best }) => (best ? `#${best.number}` : ""))],
    ["its score", runs.map(({ best }) => (best ? withSpread(best.value, best.spread, format) : ""))],
  ];
  for (const name of new Set(flats.flatMap((flat) => [...flat.keys()]))) {
    const values = flats.map((flat) => flat.get(name));
    lines.push([name, values.map(formatFor(values))]);
  }
  return sideBySide("Results", runs, lines.filter(([, texts]) => texts.some(Boolean)));
}

/** @param {ComparedRun[]} runs */
function chartsOf(runs) {
  if (!runs.some(({ best }) => best)) return [];
  const all = runs.map(({ scores }) => scores.map((one) => ({ ...one, flat: flatten(one.parameters) })));
  const names = [...new Set(all.flat().flatMap(({ flat }) => [...flat.keys()]))];
  const caution = runs[0].metric === runs[1].metric ? "" : "The two runs have different metrics.";
  /**
   * @param {string} name
   * @param {(trial: typeof all[0][0]) => unknown} read
   */
  const against = (name, read) => {
    const { axis, place } = axisFor(all.flat().map(read));
    return {
      legend: { ...Chart.legend, type: "scroll" },
      tooltip: Chart.tooltip(({ data }) => data.note),
      xAxis: { ...axis, ...Chart.axisName(name), splitLine: { show: false } },
      yAxis: axisFor(all.flat().map(({ value }) => value)).axis,
      series: all.map((trials, index) => ({
        name: runs[index].runId, type: "scatter", symbol: index ? "diamond" : "circle", symbolSize: index ? 9 : 7, color: colour(index ? "EARLY_STOPPED" : "accent"),
        data: trials.map((trial) => ({ value: [place(read(trial)), trial.value], note: `Trial ${trial.number}: ${inFull(trial.value)}\n${summarize(trial.parameters)}` })),
      })),
    };
  };
  const [byNumber, byParameter] = [new Chart("Scores of both runs", caution), new Chart("Both runs by parameter", caution)];
  byNumber.update(() => against("trial", ({ number }) => number));
  byParameter.update(() => {
    const name = byParameter.choose("Parameter", names);
    return names.length ? against(name, ({ flat }) => flat.get(name)) : "They have no parameters.";
  });
  return [byNumber, byParameter];
}

/** @param {CodeChanges?} code */
function describeCode(code) {
  if (!code) return h("p", { class: "muted" }, "Seeing code needs Airflow's permission to read this DAG's code.");
  if (!code.files) return notice("FAILED", code.problem);
  /** @param {string} text */
  const line = (text) => h("span", { class: { "+": "added", "-": "removed", "@": "muted" }[text[0]] }, `${text}\n`);
  const files = code.files.slice(0, MOST_FILES).map(({ name, change, diff }) => [
    h("h3", { class: "text" }, `${name} is ${change}`),
    diff && h("pre", { tabindex: 0, "aria-label": `Changes of ${name}` }, diff.split("\n").map(line)),
  ]);
  const more = code.files.length - files.length;
  return [files, h("p", { class: "muted" }, files.length ? more > 0 && `nni-airflow compare lists ${count(more, "more file")}.` : "No change.")];
}

/** The caller discards `charts` when it no longer shows them. @param {Comparison} comparison */
export function describeComparison({ runs, code, config, searchSpace, inputs }) {
  const charts = chartsOf(runs);
  /**
   * @param {string} title
   * @param {Difference[]} differences
   */
  const changes = (title, differences) => sideBySide(title, runs, differences.map(({ key, values }) => [key, values.map((value) => exact(value ?? "–"))]));
  const content = [
    describeResults(runs),
    h("div", { class: "charts" }, charts.map(({ element }) => element)),
    changes("Config", config),
    changes("Search space", searchSpace),
    changes("Inputs", inputs),
    part("Code", describeCode(code)),
  ];
  return { content, charts };
}
