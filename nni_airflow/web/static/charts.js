// The charts of one stage.
"use strict";

/** Each trial's curve of the metric that is chosen above `chart`. */
function chosenCurves(chart, details, stage) {
  const own = stage.scoreName(0);
  const others = details.flatMap((detail) => Object.keys(detail.curves ?? {}));
  const metric = chart.choose("Metric", [...new Set([...(details.some((detail) => detail.curve?.length) ? [own] : []), ...others])]);
  return details.map((detail) => new Map(Object.entries(detail.curves ?? {})).get(metric) ?? (metric === own && detail.curve ? detail.curve : []));
}

class StageCharts {
  static CURVES = 30; // of the best, and as many of the latest and of the stopped
  static LINES = 500;
  static BARS = 2000;

  constructor(page) {
    this.page = page;
    const events = { click: ({ data }) => data?.trial && page.drawer.open(data.trial.stage, [data.trial.number]) };
    this.scores = new Chart("Score of each trial", "", { events });
    this.curves = new Chart("Learning curves", "", { events });
    this.explorer = new page.modules.Explorer(events, this.tooltip);
    this.importance = new Chart("Parameter importance", "How much each changes the score over its range, as estimated from these trials.", { onEnteringView: () => this.askForImportance() });
    this.parallel = new Chart("Parameters", "", { wide: true, events: { axisareaselected: () => this.takeBrushes() }, afterDrawing: () => this.showBrushes() });
    this.timeline = new Chart("Timeline", "", { wide: true, events });
    this.all = [this.scores, this.curves, ...this.explorer.charts, this.importance, this.parallel, this.timeline];
    this.element = h("div", { class: "charts" }, this.all.map((chart) => chart.element));
    this.importanceAsOf = {};
    /** By the name of its axis. They are kept here, since a chart loses them when it is drawn anew. */
    this.brushes = new Map();
  }

  draw({ afresh = false } = {}) {
    const { stage } = this.page;
    this.element.hidden = !stage.trials.length;
    this.curves.element.hidden = !stage.trials.some((trial) => trial.steps);
    const staysUnscored = stage.status !== "RUNNING" && !stage.ranked.length;
    this.parallel.element.hidden = staysUnscored || !stage.parameterNames.length;
    this.importance.element.hidden = staysUnscored || Object.keys(stage.space ?? {}).length < 2;
    this.scores.element.hidden = staysUnscored;
    this.scores.update(() => this.describeScores(stage), { afresh });
    this.explorer.draw(stage, { afresh });
    this.parallel.update(() => this.describeParallel(stage), { afresh: true });
    this.timeline.update(() => this.describeTimeline(), { afresh });
    this.drawCurves(stage, afresh).catch(() => {}); // the page reports a server that does not answer
    this.askForImportance();
  }

  /** It takes the server about a second, so it is asked for only while its chart is in view. */
  askForImportance() {
    if (this.importance.isInView) this.drawImportance(this.page.stage).catch((error) => ((this.importanceAsOf = {}), this.importance.update(() => error.message)));
  }

  tooltip = Chart.tooltip(({ data: { trial, note } }) =>
    trial ? StageCharts.inBrief(trial) : note,
  );

  static inBrief(trial) {
    const isRepeat = trial.repeat !== undefined;
    return [
      `Trial ${trial.number}${isRepeat ? `, repeat ${trial.repeat}` : ""}: ${trial.own?.map(inFull).join(", ") ?? inWords(trial.state)}`,
      isRepeat && trial.values && `Mean of its set: ${scoresOfSet(trial)}`,
      summarize(trial.parameters),
    ].filter(Boolean).join("\n");
  }

  describeScores(stage) {
    if (!stage.ranked.length) return "Scores appear here as trials end.";
    const scored = stage.trials.filter((trial) => trial.own);
    const sets = scored.filter((trial) => trial.values && !trial.repeat);
    const records = [];
    for (const trial of sets) if (trial.rank && (!records.length || stage.compare(trial, records.at(-1)) < 0)) records.push(trial);
    // A set's mean is drawn amid its repeats.
    const point = (trial, number = trial.number + (stage.repeats - 1) / 2) => ({ value: [number, trial.values[0]], trial });
    const own = (trial) => ({ value: [trial.number, trial.own[0]], trial });
    this.scores.hint.textContent = `${stage.sign > 0 ? "Higher" : "Lower"} is better. Click a trial to open it.`;
    const isMany = scored.length > 1000;
    const means = () => ({ name: "mean of a set", type: "scatter", symbol: "rect", symbolSize: isMany ? [6, 2] : [14, 4], color: colour("text"), data: sets.map((trial) => point(trial)) });
    return {
      legend: Chart.legend,
      tooltip: this.tooltip,
      xAxis: { ...Chart.axisName("trial"), minInterval: 1, max: stage.trials.length - 1 || 1, splitLine: { show: false } },
      yAxis: axisFor(scored.map((trial) => trial.own[0])).axis,
      series: [
        { name: "trial", type: "scatter", symbolSize: isMany ? 3 : 7, color: colour("accent"), data: scored.map(own) },
        ...(stage.repeats > 1 ? [means()] : []),
        {
          name: "best so far", type: "line", step: "end", symbol: "none", color: colour("best"),
          data: [...records.map((trial) => point(trial)), point(records.at(-1), stage.trials.length - 1)],
        },
      ],
    };
  }

  async drawCurves(stage, afresh) {
    const withCurves = stage.trials.filter((trial) => trial.steps);
    const best = stage.ranked.slice(0, StageCharts.CURVES).flatMap((trial) => stage.setOf(trial)).slice(0, StageCharts.CURVES).filter((trial) => trial.steps);
    const stopped = withCurves.filter((trial) => trial.state === "EARLY_STOPPED").slice(-StageCharts.CURVES);
    const trials = [...new Set([...withCurves.slice(-StageCharts.CURVES), ...stopped, ...best])];
    const details = await this.page.detailsOf(trials);
    const part = trials.length < withCurves.length ? ` ${trials.length} of ${withCurves.length} are drawn.` : "";
    this.curves.hint.textContent = `${stopped.length ? "A diamond marks an early stop." : "Each trial's intermediate results."}${part}`;
    const line = (trial, curve) => {
      const isBest = stage.isBest(trial);
      const name = isBest ? "best" : inWords(trial.state);
      const data = curve.map((value) => ({ value, trial }));
      if (data.length) Object.assign(data.at(-1), trial.state === "EARLY_STOPPED" ? { symbol: "diamond", symbolSize: 10 } : { symbolSize: 5 });
      const lineStyle = { width: isBest ? 3 : 1, opacity: isBest ? 1 : 0.55 };
      return { name, type: "line", data, lineStyle, symbol: "circle", symbolSize: 2, z: isBest ? 3 : 2, color: colour(isBest ? "best" : trial.state) };
    };
    const describe = () => {
      const curves = chosenCurves(this.curves, details, stage);
      const series = trials.map((trial, index) => line(trial, curves[index]));
      return {
        legend: { ...Chart.legend, data: [...new Set(series.map(({ name }) => name))] },
        tooltip: this.tooltip,
        xAxis: { ...Chart.axisName("step"), minInterval: 1, min: "dataMin", max: "dataMax", splitLine: { show: false } },
        yAxis: axisFor(curves.flat().map(([, value]) => value ?? undefined)).axis,
        series,
      };
    };
    if (stage === this.page.stage) this.curves.update(describe, { afresh });
  }

  async drawImportance(stage) {
    const { name, scored, at } = this.importanceAsOf;
    const isRecent = stage.status === "RUNNING" && Date.now() - at < 10000;
    if (this.importance.element.hidden || (name === stage.name && (scored === stage.ranked.length || isRecent))) return;
    if (name !== stage.name) this.importance.update(() => "Working it out…");
    this.importanceAsOf = { name: stage.name, scored: stage.ranked.length, at: Date.now() };
    const shares = Object.entries(stage.ranked.length < 8 ? {} : await this.page.source.importance(stage.name));
    shares.sort((a, b) => b[1] - a[1]).splice(10);
    const describe = () => ({
      grid: { left: 8, right: 44, top: 8, bottom: 8, outerBoundsMode: "same" },
      xAxis: { show: false },
      yAxis: { type: "category", inverse: true, data: shares.map(([name]) => name), axisLabel: { width: 140, overflow: "truncate" } },
      series: {
        type: "bar", barMaxWidth: 18, color: colour("accent"), silent: true, data: shares.map(([, share]) => share),
        label: { show: true, position: "right", color: colour("muted"), formatter: ({ value }) => `${Math.round(value * 100)}%` },
      },
    });
    if (this.importanceAsOf.name === stage.name) this.importance.update(shares.length ? describe : () => `It takes eight ${stage.repeats > 1 ? "parameter sets" : "trials"} with a score, within the search space.`);
  }

  describeParallel(stage) {
    if (!stage.ranked.length) return "Each trial with a score will be a line through its parameters.";
    const readers = [...stage.parameterNames.slice(0, 16).map((name) => [name, (trial) => trial.flat.get(name)]), [stage.scoreName(0), (trial) => trial.values?.[0]]];
    this.axes = readers.map(([name, read]) => ({ name, read, ...axisFor(stage.ranked.map(read), /log/.test(stage.space?.[name]?._type)) }));
    const every = Math.ceil(stage.ranked.length / StageCharts.LINES);
    const lines = stage.ranked.filter((_, rank) => rank < 50 || rank % every === 0);
    const sample = every > 1 ? ` The best 50 are drawn, and one in ${every} of the others.` : "";
    this.parallel.hint.textContent = `The stronger a line, the better its trial. Drag along an axis to filter the table.${sample}`;
    const [strong, faint] = [colour("best"), colour("accent")];
    const line = (trial, rank) => ({
      value: this.axes.map(({ read, place }) => place(read(trial))),
      lineStyle: { color: rank < lines.length / 5 ? strong : faint, width: rank ? 1.2 : 3, opacity: 0.12 + 0.85 * (1 - rank / lines.length) ** 4 },
    });
    const label = { color: colour("text"), textBorderColor: colour("card"), textBorderWidth: 3, width: 90, overflow: "truncate" };
    return {
      parallel: { left: 50, right: 80, top: 36, bottom: 12 },
      parallelAxis: this.axes.map(({ name, axis }, dim) => ({
        ...axis, dim, name, nameTruncate: { maxWidth: 110 }, axisLine: { lineStyle: { color: colour("muted") } },
        splitLine: { show: false }, axisLabel: { ...axis.axisLabel, ...label },
      })),
      series: { type: "parallel", inactiveOpacity: 0.03, progressive: 0, data: lines.map(line).reverse() },
    };
  }

  /** A brush holds values and not places, so that it stays true as an axis gains categories. */
  takeBrushes() {
    const model = this.parallel.instance.getModel();
    this.brushes.clear();
    this.axes.forEach(({ name, axis, read }, index) => {
      const intervals = model.getComponent("parallelAxis", index).activeIntervals;
      if (!intervals.length) return;
      const covers = (position) => typeof position === "number" && intervals.some(([low, high]) => low <= position && position <= high);
      const categories = axis.data?.filter((_, position) => covers(position));
      const format = formatFor(intervals.flat());
      const words = (categories ?? intervals.map((ends) => ends.map(format).join(" to "))).join(", ");
      const holds = (trial) => (categories ? categories.includes(exact(read(trial))) : covers(read(trial)));
      this.brushes.set(name, { intervals, categories, words, holds });
    });
    this.page.table.draw();
  }

  showBrushes() {
    if (!this.brushes.size) return;
    for (const [name, { categories, intervals }] of this.brushes) {
      const parallelAxisIndex = this.axes.findIndex((one) => one.name === name && Boolean(one.axis.data) === Boolean(categories));
      if (parallelAxisIndex < 0) {
        this.brushes.delete(name); // its axis has gone, or is no longer one of numbers
        this.page.table.draw();
        continue;
      }
      const places = categories?.map((one) => this.axes[parallelAxisIndex].axis.data.indexOf(one));
      const runs = places?.filter((place) => !places.includes(place - 1)).map((low) => [low, places.find((high) => high >= low && !places.includes(high + 1))]);
      this.parallel.instance.dispatchAction({ type: "axisAreaSelect", parallelAxisIndex, intervals: runs ?? intervals }, { silent: true });
    }
    this.parallel.instance.resize(); // only a full drawing shows the brushes
  }

  /** Every trial is tested, though only a sample may be drawn. */
  isBrushed(trial) {
    return [...this.brushes.values()].every(({ holds }) => holds(trial));
  }

  clearBrushes() {
    this.brushes.clear();
    this.page.table.draw();
    this.parallel.update(this.parallel.describe, { afresh: true });
  }

  describeTimeline() {
    const { environments, run, stages } = this.page;
    const all = [...stages.values()].flatMap((stage) => stage.trials).filter((trial) => trial.started).sort((a, b) => a.started - b.started);
    if (!all.length) return "Trials appear here as they start.";
    this.timeline.hint.textContent = run.item ? "Other items' trials on these environments are not drawn." : StageCharts.savings(all, environments);
    const trials = all.slice(-StageCharts.BARS);
    const used = [...new Set(trials.map((trial) => trial.environment))].slice(-40);
    const bars = used.flatMap((id, row) => this.barsOf(environments.get(id), trials.filter((trial) => trial.environment === id), row, !run.item && trials.length === all.length));
    this.timeline.plot.style.height = `${Math.min(100 + 30 * used.length, 400)}px`;
    const zero = Math.min(...bars.map(({ from }) => from));
    const renderItem = (_, api) => {
      const [[left, middle], [right]] = [1, 2].map((index) => api.coord([api.value(index), api.value(0)]));
      const height = Math.min(api.size([0, 1])[1] * 0.8, 26 * api.value(4));
      const y = middle - height / 2 + (height * api.value(3)) / api.value(4);
      const shape = { x: left, y, width: Math.max(right - left - 1, 1), height: Math.max(height / api.value(4) - 2, 1) };
      return { type: "rect", shape, style: { fill: api.visual("color") } };
    };
    const kinds = [...new Set(bars.map(({ kind }) => kind))];
    return {
      legend: { ...Chart.legend, data: kinds.map(inWords) },
      tooltip: this.tooltip,
      xAxis: { max: Math.max(...bars.map(({ to }) => to ?? run.now)) - zero, axisLabel: { formatter: duration, hideOverlap: true, showMaxLabel: false } },
      yAxis: { type: "category", inverse: true, data: used, axisLabel: { width: 170, overflow: "truncate" } },
      series: kinds.map((kind) => ({
        name: inWords(kind), type: "custom", renderItem, encode: { x: [1, 2], y: 0 }, color: colour(kind === "STARTING" ? "line" : kind), progressive: 0,
        data: bars.filter((bar) => bar.kind === kind).map((bar) => ({ ...bar, value: [bar.row, bar.from - zero, (bar.to ?? run.now) - zero, bar.slot, bar.slots] })),
      })),
    };
  }

  /** Trials that overlap get a slot each. */
  barsOf(environment, trials, row, withStart) {
    const busyUntil = [];
    const bars = trials.map((trial) => {
      const free = busyUntil.findIndex((until) => until <= trial.started);
      const slot = free < 0 ? busyUntil.length : free;
      busyUntil[slot] = trial.ended ?? Infinity;
      return { trial, kind: trial.state, from: trial.started, to: trial.ended, row, slot };
    });
    const { opened, ready } = environment ?? {};
    const start = withStart && ready && { note: `Starting took ${duration(ready - opened)}`, kind: "STARTING", from: opened, to: ready, row, slot: 0, slots: 1 };
    return [start, ...bars.map((bar) => ({ ...bar, slots: busyUntil.length }))].filter(Boolean);
  }

  static savings(trials, environments) {
    const used = [...new Set(trials.map((trial) => environments.get(trial.environment)))].filter((environment) => environment?.ready);
    const each = used.reduce((sum, { opened, ready }) => sum + ready - opened, 0) / used.length;
    const spared = trials.length - used.length;
    const text = `${count(trials.length, "trial")} on ${count(used.length, "environment")}.`;
    const part = trials.length > StageCharts.BARS ? ` The latest ${StageCharts.BARS} are drawn.` : "";
    const time = each >= 0.1 ? ` of ${duration(each)}: ${duration(spared * each)} in all` : "";
    return (used.length && spared > 0 ? `${text} Reuse spared ${count(spared, "start")}${time}.` : text) + part;
  }
}
