// The History tab: how a sweep's best score, its parameters and its cost have moved from run to run.
"use strict";

const DAY = 86400000;
const when = (seconds) => new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

function runLink({ runId, dagRunId }) {
  if (!dagRunId) return runId;
  if (!window.frameElement) return h("a", { href: `sweep?${new URLSearchParams({ run: dagRunId })}` }, runId);
  const dag = location.pathname.split("/").at(-2);
  const href = new URL(`../../../dags/${dag}/runs/${encodeURIComponent(dagRunId)}/plugin/sweep`, location).href;
  // Airflow's frame may not navigate the page around it, but a link of that page may.
  const onclick = (event) => (event.preventDefault(), Object.assign(parent.document.createElement("a"), { href }).click());
  return h("a", { href, onclick }, runId);
}

function overTime(title, hint, runs, read, { type = "line", format = inFull, more = () => [] } = {}) {
  const chart = new Chart(title, hint);
  chart.update(() => {
    const { axis, place } = axisFor(runs.map(read));
    const data = runs.map((run) => ({ value: [run.date * 1000, place(read(run))], note: `${run.runId}\n${format(read(run))}` }));
    const series = [{ name: "best of the run", type, data, symbol: "circle", symbolSize: 7, barMaxWidth: 24, color: colour("accent") }, ...more()];
    return {
      legend: { ...Chart.legend, show: series.length > 1 },
      tooltip: Chart.tooltip(({ data }) => data.note),
      xAxis: { type: "time", boundaryGap: ["4%", "4%"], ...(runs.length === 1 && { min: runs[0].date * 1000 - DAY, max: runs[0].date * 1000 + DAY }), axisLabel: { hideOverlap: true } },
      yAxis: type === "bar" ? { axisLabel: { formatter: format } } : axis,
      series,
    };
  });
  return chart.element;
}

const section = (title, headings, rows, tools = null) =>
  h("section", { class: "card stack", "aria-label": title }, h("div", { class: "row" }, h("h2", {}, title), tools), h("div", { class: "scroll" }, table(headings, rows.toReversed())));

function describeCharts({ runs, versions }) {
  // Scores of an earlier objective have no place on today's axis.
  const isComparable = ({ metric, mode }) => metric === runs.at(-1).metric && mode === runs.at(-1).mode;
  const models = versions.filter((version) => isComparable(version) && version.value !== null && !version.restoredFrom);
  const scored = runs.filter((run) => run.best).map((run) => ({ ...run, flat: flatten(run.best.parameters) }));
  const champions = () => models.length === 0 ? [] : [{
    name: "new version", type: "scatter", symbol: "diamond", symbolSize: 13, color: colour("best"),
    data: models.map(({ date, value, version }) => ({ value: [date * 1000, value], note: `Version ${version}: a mean of ${inFull(value)}` })),
  }];
  const measured = runs.filter((run) => isComparable(run) && typeof run.contest?.champion?.value === "number");
  const drift = () => measured.length === 0 ? [] : [{
    name: "standing champion", type: "line", symbol: "rect", symbolSize: 7, lineStyle: { type: "dashed" }, color: colour("EARLY_STOPPED"),
    data: measured.map(({ date, runId, contest: { champion } }) => ({
      value: [date * 1000, champion.value], note: `On the data of ${runId}: ${inFull(champion.value)}${champion.model ? ` (${champion.model})` : ""}`,
    })),
  }];
  const names = [...new Set(scored.toReversed().flatMap((run) => [...run.flat.keys()]))].slice(0, 12);
  const direction = `${runs.at(-1).mode === "maximize" ? "Higher" : "Lower"} is better.`;
  const costed = runs.filter((run) => run.trialSeconds !== null);
  return [
    h(
      "div", { class: "charts" },
      (scored.length > 0 || models.length > 0) && overTime("Best score", direction, scored.filter(isComparable), (run) => run.best.value, { more: () => [...champions(), ...drift()] }),
      overTime("Cost", "The time of all of a run's trials together.", costed, (run) => run.trialSeconds, { type: "bar", format: duration }),
    ),
    names.length > 0 && h("h2", {}, "How the best parameters drift"),
    h("div", { class: "charts" }, names.map((name) => overTime(name, "", scored, (run) => run.flat.get(name)))),
  ];
}

/** With items, the scores are in their own histories. */
function describeHistory({ runs, champion }, panel, actions, hasItems) {
  const latest = runs.at(-1);
  const hasScores = !hasItems || runs.some((run) => run.best);
  const cost = runs.reduce((sum, run) => sum + (run.trialSeconds ?? 0), 0);
  const seconds = (value) => (value === null ? "" : duration(value));
  const format = formatFor(runs.flatMap((run) => [run.best?.value, run.contest?.champion?.value]));
  const inOneLine = summarizerFor(runs.flatMap((run) => (run.best ? [run.best.parameters] : [])));
  const hasContests = champion || runs.some((run) => run.contest);
  const runRow = (run) => [
    h("label", { class: "tick" }, actions.tick(run), when(run.date)), runLink(run), badge(run.status),
    ...(hasScores ? [format(run.best?.value), h("td", { class: "text" }, run.best && inOneLine(run.best.parameters))] : []),
    run.trials, seconds(run.trialSeconds), seconds(run.seconds),
    ...(hasContests ? [actions.decision(run), actions.championScore(run, format)] : []), panel.warmStartCell(run),
  ];
  const headings = [
    "date", "run", "state", ...(hasScores ? ["best score", "its parameters"] : []), "trials", "trial time", "took",
    ...(hasContests ? ["champion", "standing champion's score"] : []), "warm start",
  ];
  return [
    h(
      "div", { class: "tiles" },
      panel.tile(),
      (latest.best || !hasItems) && tile("Best of the latest run", format(latest.best?.value) || "–", h("small", {}, latest.best ? inOneLine(latest.best.parameters) : "It gave no score.")),
      tile("Runs", String(runs.length), h("small", {}, `${count(runs.reduce((sum, run) => sum + run.trials, 0), "trial")}, taking ${duration(cost)}`)),
    ),
    section("Runs", headings, runs.map(runRow), actions.tools),
    panel.versions(),
    panel.actions(),
    panel.dialog.element,
    actions.dialog,
  ];
}
