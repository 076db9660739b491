// One trial in full, or several side by side.
"use strict";

class Drawer {
  static MOST = 12;

  constructor(page) {
    this.page = page;
    [this.head, this.body, this.log] = [h("div", { class: "row" }), h("div", { class: "stack" }), h("pre", { tabindex: 0, "aria-label": "Log" })];
    this.chart = new Chart("Intermediate results", "");
    this.logSection = h("div", { class: "stack" }, h("h3", {}, "The end of its log"), this.log);
    const content = h("div", { class: "stack" }, this.head, this.body, this.chart.element, this.logSection);
    this.element = h("dialog", { "aria-label": "Trial", onclick: (event) => event.target === this.element && this.element.close() }, content);
  }

  async open(stage, numbers) {
    [this.subject, this.log.textContent] = [{ stage, numbers: numbers.slice(0, Drawer.MOST), ticked: numbers.length }, ""];
    this.chart.startsAfresh = true;
    this.body.replaceChildren(nothing("Loading…"));
    this.head.replaceChildren();
    if (!this.element.open) this.element.showModal();
    await this.refresh();
    this.head.querySelector("[data-key=Close]")?.focus();
  }

  async refresh() {
    if (!this.element.open) return;
    const { subject, page } = this;
    const rows = subject.numbers.map((number) => page.stages.get(subject.stage)?.trials[number]).filter(Boolean);
    const [details, log] = await Promise.all([
      page.detailsOf(rows).catch(() => rows),
      rows.length === 1 && page.source.log(subject.stage, rows[0].number).catch((error) => `The log cannot be shown: ${error.message}`),
    ]);
    if (subject !== this.subject) return;
    const [first] = details;
    const canStop = details.length === 1 && page.canSteer && ["RUNNING", "WAITING"].includes(first.state);
    redraw(
      this.head,
      h("h1", {}, `${rows.length > 1 ? "Trials" : "Trial"} ${subject.numbers.join(", ")}${page.stages.size > 1 ? ` of ${subject.stage}` : ""}`),
      details.length === 1 && badge(first.state),
      h("span", { class: "push" }),
      canStop && button("Stop this trial", () => page.steering.stopTrial(first)),
      details.length === 1 && page.canSteer && button("Run again with changes", () => page.steering.addTrial(rows[0])),
      button("Close", () => this.element.close()),
    );
    const reason = details.length === 1 && (rows[0].reason || first.reason) && notice(first.state, rows[0].reason ?? first.reason);
    const fewer = rows.length < subject.ticked && notice("EARLY_STOPPED", `${rows.length} of the ${subject.ticked} ticked trials are shown.`);
    redraw(this.body, rows.length ? [reason, fewer, h("div", { class: "scroll" }, this.facts(details))] : nothing("This trial has not been suggested."));
    this.drawCurves(details.filter((detail) => detail.curve?.length || Object.keys(detail.curves ?? {}).length));
    this.logSection.hidden = log === false;
    if (log !== false) this.showLog(log || "It has printed nothing.");
  }

  facts(details) {
    const { page } = this;
    const isOne = details.length === 1;
    const nested = (key, prefix) => {
      const flats = details.map((detail) => flatten(detail[key] ?? {}));
      const names = new Set(flats.flatMap((flat) => [...flat.keys()]));
      return [...names].map((name) => [name === "default" ? "score" : prefix + name, flats.map((flat) => exact(flat.get(name)))]);
    };
    const trialOf = ({ stage, number }) => page.stages.get(stage).trials[number];
    const each = (name, read) => [name, details.map((detail) => read(detail) ?? "")];
    const lines = [
      ...(isOne ? [] : [each("state", (detail) => inWords(detail.state))]),
      ...nested("metrics", "metric: "),
      ...nested("parameters", ""),
      each("repeat", ({ repeat }) => exact(repeat)),
      each("seed", ({ seed }) => exact(seed)),
      each("mean of its set", (detail) => (trialOf(detail).repeat !== undefined && trialOf(detail).values ? scoresOfSet(trialOf(detail)) : "")),
      each("ran for", ({ started, ended }) => started && duration(Math.max((ended ?? page.run.now) - started, 0))),
      each("environment", (detail) => detail.environment),
      each("attempts", (detail) => (detail.attempts > 1 ? String(detail.attempts) : "")),
      ...(isOne ? [each("output", (detail) => detail.output)] : [each("reason", (detail) => detail.reason)]),
    ];
    const rows = lines.filter(([, values]) => values.some(Boolean)).map(([name, values]) => ({
      cells: [h("th", { scope: "row" }, name), ...values],
      class: new Set(values).size > 1 && "differs",
    }));
    if (isOne && trialOf(details[0]).repeat !== undefined) {
      const repeats = page.stages.get(details[0].stage).setOf(trialOf(details[0]));
      const format = formatFor(repeats.map((trial) => trial.own?.[0]));
      const repeat = (trial) => [page.trialLink(trial.stage, trial.number, `#${trial.number}`), ` ${trial.own ? format(trial.own[0]) : inWords(trial.state)}   `];
      rows.push([h("th", { scope: "row" }, "repeats of its set"), repeats.map(repeat)]);
    }
    for (const stage of new Set(details.flatMap((detail) => Object.keys(detail.upstream ?? {})))) {
      const ancestor = ({ upstream }) => {
        const trial = page.stages.get(stage)?.trials[upstream?.[stage]];
        return trial ? [page.trialLink(stage, trial.number), " ", summarize(trial.parameters)] : "no trial of this run";
      };
      rows.push([h("th", { scope: "row" }, `built on ${stage}`), ...details.map(ancestor)]);
    }
    return table(isOne ? [] : [h("th", { "aria-label": "Property" }), ...details.map((detail) => `Trial ${detail.number}`)], rows);
  }

  drawCurves(details) {
    this.chart.element.hidden = !details.length;
    this.chart.update(() => ({
      legend: { ...Chart.legend, show: details.length > 1 },
      tooltip: Chart.tooltip(({ seriesName, value }) => `${seriesName}, step ${value[0]}: ${inFull(value[1])}`),
      xAxis: { ...Chart.axisName("step"), minInterval: 1, scale: true },
      yAxis: { scale: true, axisLabel: { formatter: inFull } },
      series: chosenCurves(this.chart, details, this.page.stages.get(this.subject.stage)).map((data, index) => ({ name: `Trial ${details[index].number}`, type: "line", symbolSize: 4, data })),
    }));
  }

  /** It follows the end, unless the reader has scrolled away from there. */
  showLog(text) {
    const { log } = this;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    if (log.textContent === text || (!isAtEnd && text.length > 60000)) return;
    log.textContent = text;
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }
}
