// A page of the Sweep tab: it holds the data of a run or of one item, and draws the overview.
"use strict";

class ServerSource {
  constructor(query) {
    this.query = query;
  }
  news = (cursor) => ask("run", { ...this.query, cursor });
  details = (stage, number) => ask("trials", { ...this.query, stage, number });
  log = (stage, number) => ask("log", { ...this.query, stage, number });
  csv = () => ask("csv", this.query);
  importance = (stage) => ask("importance", { ...this.query, stage });
  steer = (request) => ask("requests", this.query, request);
}

class SnapshotSource {
  constructor(snapshot) {
    this.snapshot = snapshot;
  }
  news = async () => this.snapshot.news;
  details = async (stage, numbers) => this.snapshot.details.filter((detail) => detail.stage === stage && numbers.includes(detail.number));
  log = async (stage, number) => this.snapshot.logs[`${stage}/${number}`] ?? "A report has the logs of only the best, the latest and failed trials.";
  csv = async () => this.snapshot.csv;
  importance = async (stage) => this.snapshot.importance[stage] ?? {};
}

/** A trial's `values` are those of its parameter set. The spread is that of the first objective. */
const scoresOfSet = ({ values: [first, ...others], spread }, formatOf = () => inFull) =>
  [withSpread(first, spread, formatOf(0)), ...others.map((value, index) => formatOf(index + 1)(value))].join(", ");

class Stage {
  trials = [];
  ranked = [];
  parameterNames = [];
  metricNames = [];

  get sign() {
    return this.objectives[0].mode === "maximize" ? 1 : -1;
  }
  /** Below 0 if `a` is the better. The server gives each trial that can win its `rank`, and a lower one is better. */
  compare = (a, b) => a.rank.reduce((order, part, index) => order || part - b.rank[index], 0);
  scoreName = (index) => (this.objectives[index].metric === "default" ? "score" : this.objectives[index].metric);

  /** The trials of the same parameter set, in order. The first stands for the set, and alone has a rank. */
  setOf({ number, repeat }) {
    return repeat === undefined ? [this.trials[number]] : this.trials.slice(number - repeat, number - repeat + this.repeats);
  }
  isBest = ({ number, repeat = 0 }) => number - repeat === this.ranked[0]?.number;

  take(rows) {
    const [names, metrics] = [new Set(this.parameterNames), new Set(this.metricNames)];
    for (const row of rows) {
      this.trials[row.number] = Object.assign(row, { flat: flatten(row.parameters), own: row.own ?? row.values });
      for (const name of row.flat.keys()) names.add(name);
      for (const name in row.metrics) metrics.add(name);
    }
    [this.parameterNames, this.metricNames] = [[...names], [...metrics]];
    this.ranked = this.trials.filter((trial) => trial.rank).sort(this.compare);
    this.counts = Object.fromEntries(TrialTable.STATES.map((state) => [state, 0]));
    for (const { state } of this.trials) this.counts[state] += 1;
    this.done = this.trials.length - this.counts.RUNNING - this.counts.WAITING;
  }
}

class SweepPage {
  /** A run with items has no stages of its own, and `items` lists those in their place. */
  constructor(source, items, modules, { mayEdit = false, chooser = null } = {}) {
    Object.assign(this, { source, items, modules, mayEdit, chooser, cursor: "", stages: new Map(), environments: new Map(), details: new WeakMap() });
    [this.table, this.charts, this.drawer, this.steering] = [TrialTable, StageCharts, Drawer, Steering].map((Part) => new Part(this));
    const part = (name, classes, more = {}) => (this[name] = h("div", { class: classes, ...more }));
    this.parts = [
      part("header", "row"), part("itemRow", "row"), part("notices", "stack", { role: "status" }), part("stageList", "row stages"), part("tiles", "tiles"),
      items.element, part("contest", "card stack"), part("rules", "card stack"), this.charts.element, this.table.element, part("machines", "card stack"), part("changes", "card stack"),
      this.drawer.element, this.steering.element,
    ];
    items.element.hidden = this.charts.element.hidden = this.table.element.hidden = true;
    if (source.query?.item !== undefined) redraw(this.itemRow, items.heading({ key: source.query.item })); // there is a way back even if it is unknown
  }

  enter() {
    document.querySelector("main").replaceChildren(...this.parts);
  }

  leave({ forGood }) {
    for (const { element } of [this.drawer, this.steering]) element.close();
    if (forGood) for (const chart of [...this.charts.all, this.drawer.chart]) chart.discard();
  }

  get canSteer() {
    return this.mayEdit && this.run.status === "RUNNING";
  }

  /** Two refreshes never overlap, so news is applied in order. */
  refresh() {
    return (this.refreshing = Promise.resolve(this.refreshing).then(async () => {
      try {
        this.take(await this.source.news(this.cursor));
        await this.drawer.refresh();
      } catch (error) {
        redraw(this.notices, notice("FAILED", `${this.run ? "This may be out of date. " : ""}${error.message}`));
      }
    }));
  }

  take({ cursor, isWhole, run, items, trials, environments }) {
    const shown = this.stage?.name;
    if (isWhole) [this.stages, this.environments] = [new Map(), new Map()];
    for (const facts of run.stages) {
      const stage = Object.assign(this.stages.get(facts.name) ?? new Stage(), facts);
      const rows = trials.filter((trial) => trial.stage === stage.name);
      if (rows.length || isWhole) stage.take(rows);
      this.stages.set(stage.name, stage);
    }
    for (const environment of environments) this.environments.set(environment.id, environment);
    const begun = [...this.stages.values()].filter((stage) => stage.trials.length && stage.name !== "champion");
    this.stage = this.stages.get(shown) ?? begun.findLast((stage) => stage.trials.length > 1) ?? this.stages.values().next().value;
    const hasNews = cursor !== this.cursor || this.stage?.counts.RUNNING;
    Object.assign(this, { cursor, run });
    this.items.element.hidden = !items;
    if (items) this.items.take(items, isWhole, run.goal);
    this.drawOverview();
    if (!this.stage) this.charts.element.hidden = true;
    else if (hasNews) (this.table.draw(), this.charts.draw());
  }

  /** A trial's row is replaced when it changes, so its details are fetched once for each state of it. */
  async detailsOf(rows) {
    const missing = rows.filter((row) => !this.details.has(row));
    for (const detail of missing.length ? await this.source.details(missing[0].stage, missing.map((row) => row.number)) : [])
      this.details.set(missing.find((row) => row.number === detail.number), detail);
    return rows.map((row) => this.details.get(row) ?? row);
  }

  trialLink(stage, number, text = `Trial ${number}`) {
    return button(text, () => this.drawer.open(stage, [number]), { class: "link", "aria-label": `Open trial ${number}`, "data-key": `${stage} ${number}` });
  }

  showStage(name) {
    this.stage = this.stages.get(name) ?? this.stage;
    this.table.reset();
    this.charts.brushes.clear();
    this.drawOverview();
    this.table.draw();
    this.charts.draw({ afresh: true });
  }

  drawOverview() {
    const { run, stage } = this;
    const about = stage && h("span", { class: "muted" }, `${stage.name === "champion" ? "Repeats of the contenders" : stage.tuner}, to ${stage.objectives.map(({ mode }, index) => `${mode ?? "measure"} ${stage.scoreName(index)}`).join(" and ")}`);
    const title = [run.name ?? "Sweep", !window.frameElement && ` · ${run.id}`];
    redraw(this.header, h("h1", {}, title), this.chooser?.(), badge(run.status), about, h("span", { class: "push" }), this.canSteer && this.actions());
    redraw(this.itemRow, run.item && this.items.heading(run.item));
    const refused = run.requests.at(-1)?.refusal && run.status === "RUNNING" && run.requests.at(-1);
    redraw(
      this.notices,
      run.reason && notice(run.status, run.reason),
      stage?.reason && !run.reason?.includes(stage.reason) && notice(stage.status, stage.reason),
      stage?.review?.warnings.map((text) => notice("EARLY_STOPPED", text)),
      run.waiting && notice("EARLY_STOPPED", `Waiting: ${run.waiting}.`),
      run.unanswered > 0 && notice("RUNNING", `${count(run.unanswered, "change")} sent, and not taken up yet.`),
      refused && notice("FAILED", `The request to ${refused.words} was refused. ${refused.refusal}`),
    );
    redraw(this.stageList, this.stages.size > 1 && [...this.stages.values()].map((other) => this.stageButton(other)));
    redraw(this.tiles, stage ? [this.progressTile(), this.timeTile(), this.bestTile()] : [this.items.tiles(), this.timeTile()]);
    redraw(this.contest, run.champion && this.modules.describeContest(run.champion, (number) => this.trialLink(this.stages.get("champion").parents[0], number)));
    redraw(this.rules, stage && this.modules.describeRules(stage));
    redraw(this.machines, this.environments.size > 0 && this.describeEnvironments());
    const change = ({ at, by, words, refusal }) => [new Date(at * 1000).toLocaleString(), by, h("td", { class: "text" }, words, refusal && ` (refused: ${refusal})`)];
    redraw(this.changes, run.requests.length > 0 && [h("h2", {}, "Changes"), h("div", { class: "scroll" }, table(["when", "who", "asked to"], run.requests.map(change)))]);
    this.table.element.hidden = !stage || (!stage.trials.length && stage.status !== "RUNNING");
  }

  actions() {
    const { run, stage, steering } = this;
    const forAll = (name) => button(`Change settings${run.pipeline.length > 1 ? ` of ${name}` : ""}`, () => steering.update({ name }));
    if (!stage) return run.pipeline.map(forAll);
    return stage.status === "RUNNING" && stage.name !== "champion" && [
      button("Add a trial", () => steering.addTrial()),
      button("Change settings", () => steering.update()),
      button("Finish early", () => steering.finish()),
    ];
  }

  stageButton(stage) {
    const isWaiting = stage.status === "RUNNING" && !stage.trials.length;
    const links = [stage.parents.length && `after ${stage.parents.join(", ")}`, stage.reduce && `passes on ${stage.reduce}`];
    return h(
      "button",
      { type: "button", "aria-pressed": String(stage === this.stage), "data-key": stage.name, onclick: () => this.showStage(stage.name) },
      h("strong", {}, stage.name),
      badge(isWaiting ? "WAITING" : stage.status, isWaiting ? "waiting" : `${inWords(stage.status)}, ${count(stage.done, "trial")}`),
      h("small", {}, links.filter(Boolean).join("; ") || "first"),
    );
  }

  progressTile() {
    const { stage } = this;
    const whole = stage.status === "RUNNING" ? Math.max(stage.budget ?? 0, stage.trials.length) : stage.trials.length;
    const figure = stage.status === "RUNNING" && stage.budget ? `${stage.done} of ${whole}` : String(stage.done);
    return tile("Trials done", figure, statesInBrief(stage.counts, whole));
  }

  timeTile() {
    const { run, stage } = this;
    const atOnce = `${run.concurrency} at once${run.item ? ", for all items together" : ""}`;
    if (stage?.status !== "RUNNING" || !stage.done) return tile(run.item ? "Time of the run" : "Time", duration(run.elapsed), h("small", {}, atOnce));
    const spent = run.elapsed - stage.began;
    const left = Math.min(stage.budget ? (spent / stage.done) * (stage.budget - stage.done) : Infinity, (stage.timeLimit ?? Infinity) - spent);
    const figure = left === Infinity ? "No limit" : `about ${duration(Math.max(left, 0))}`;
    return tile("Time left", figure, h("small", {}, `${duration(run.elapsed)} so far, ${atOnce}`));
  }

  bestTile() {
    const [best] = this.stage.ranked;
    if (!best) return tile("Best", "–", h("small", {}, this.stage.status === "RUNNING" ? "No trial has a score yet." : "No trial gave a score."));
    const about = h("small", {}, this.trialLink(best.stage, best.number), ` ${summarize(best.parameters).slice(0, 200)}`);
    const { repeats, ranked } = this.stage;
    const runnerUp = ranked.find(({ values }) => values[0] !== best.values[0]);
    const formatOf = (index) => formatFor([best.values[index], runnerUp?.values[index]]);
    const others = this.stage.objectives.slice(1).map((_, index) => this.stage.scoreName(index + 1)).join(", ");
    return tile(`Best ${this.stage.scoreName(0)}${others && `, with its ${others}`}${repeats > 1 ? `, as the mean of ${repeats} repeats` : ""}`, scoresOfSet(best, formatOf), about);
  }

  describeEnvironments() {
    const all = [...this.environments.values()].sort((a, b) => (a.state === "ended") - (b.state === "ended") || b.opened - a.opened);
    const tones = { ready: "SUCCEEDED", starting: "RUNNING", stopping: "EARLY_STOPPED", ended: "CANCELED" };
    const row = ({ id, service, state, reason, opened, ready, trials, gpus }) => {
      const describe = (gpu) => {
        const users = [...gpu.trials, ...gpu.foreign];
        const use = state === "ready" ? `: ${gpu.memory_used ?? "?"} of ${gpu.memory_total ?? "?"} MB, ${users.join(", ") || "free"}` : "";
        return `${gpu.index} ${gpu.name}${use}`;
      };
      const notes = [...gpus.map(describe), reason].filter(Boolean).join("\n");
      return [id, service, badge(tones[state], state), ready ? duration(ready - opened) : "", trials, h("td", { class: "text" }, notes)];
    };
    const headings = ["environment", "on", "state", "start took", "trials", all.some(({ gpus }) => gpus.length) ? "GPUs" : "note"];
    return [h("h2", {}, "Environments ", all.length > 50 && h("small", {}, `50 of ${all.length}`)), h("div", { class: "scroll" }, table(headings, all.slice(0, 50).map(row)))];
  }
}
