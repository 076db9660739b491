// The trials of one stage: sorted, filtered, chosen for comparison, and exported.
"use strict";

class TrialTable {
  static PAGE = 25;
  static STATES = ["SUCCEEDED", "EARLY_STOPPED", "FAILED", "CANCELED", "RUNNING", "WAITING"];

  constructor(page) {
    this.page = page;
    const refilter = () => ((this.offset = 0), this.draw());
    this.search = h("input", { type: "search", "aria-label": "Filter", placeholder: "Filter: text, or lr<0.01", oninput: refilter });
    const states = TrialTable.STATES.map((state) => h("option", { value: state }, inWords(state)));
    this.state = h("select", { "aria-label": "State", onchange: refilter }, h("option", { value: "any" }, "any state"), states);
    [this.actions, this.body, this.pager] = [h("div", { class: "row push" }), h("div", { class: "scroll" }), h("div", { class: "row" })];
    const tools = h("div", { class: "row" }, h("h2", {}, "Trials"), this.search, this.state, this.actions);
    this.problems = h("div", { class: "stack", role: "alert" });
    this.element = h("section", { class: "card stack", "aria-label": "Trials" }, tools, this.problems, this.body, this.pager);
    this.reset();
  }

  reset() {
    Object.assign(this, { sorting: ["trial", 1], offset: 0, chosen: new Set() });
  }

  get columns() {
    const { stage } = this.page;
    const origins = (trial) => Object.entries(trial.upstream ?? {}).map((entry) => entry.join(" ")).join(", ");
    const ofSet = [
      ["repeat", (trial) => trial.repeat],
      ...stage.objectives.map((_, index) => [index ? `mean_${stage.scoreName(index)}` : "mean", (trial) => trial.values?.[index]]),
      ["spread", (trial) => trial.spread ?? undefined],
    ];
    const first = [
      ["trial", (trial) => trial.number],
      ["state", (trial) => inWords(trial.state)],
      ...stage.objectives.map((_, index) => [stage.scoreName(index), (trial) => trial.own?.[index]]),
      ...(stage.repeats > 1 ? ofSet : []),
      ...(stage.name === "champion" ? [["contender", (trial) => trial.contender.name], ["seed", (trial) => trial.contender.seed]] : []),
    ];
    const last = [
      ...(stage.parents.length ? [["built on", origins]] : []),
      ["seconds", (trial) => trial.started && Math.round(((trial.ended ?? this.page.run.now) - trial.started) * 100) / 100],
      ["environment", (trial) => trial.environment],
      ["reason", (trial) => trial.reason],
    ];
    // A name that another column has is written as in the CSV.
    const taken = new Set([...first, ...last].map(([name]) => name));
    const unique = (kind, name) => (taken.has(name) ? `${kind}.${name}` : (taken.add(name), name));
    const parameters = stage.parameterNames.map((name) => [unique("parameters", name), (trial) => trial.flat.get(name)]);
    const metrics = stage.metricNames.map((name) => [unique("metrics", name), ({ metrics = {} }) => (Object.hasOwn(metrics, name) ? metrics[name] : undefined)]);
    return [...first, ...parameters, ...metrics, ...last];
  }

  /** Those that pass the filters, in order. */
  rows(columns) {
    const { stage, charts, modules } = this.page;
    const { tests, problems } = modules.parseFilter(this.search.value, columns, stage.trials);
    redraw(this.problems, problems.map((text) => notice("FAILED", text)));
    const passes = (trial) => ["any", trial.state].includes(this.state.value) && charts.isBrushed(trial) && tests.every((test) => test(trial));
    const [name, direction] = this.sorting;
    const read = (columns.find(([other]) => other === name) ?? columns[0])[1];
    const kindOf = (value) => (typeof value === "number" ? 0 : value === undefined || value === null ? 2 : 1); // in either direction
    const order = ([a], [b]) => kindOf(a) - kindOf(b) || direction * (kindOf(a) ? exact(a).localeCompare(exact(b)) : a - b);
    return stage.trials.filter(passes).map((trial) => [read(trial), trial]).sort(order).map(([, trial]) => trial);
  }

  draw() {
    const { stage } = this.page;
    const columns = this.columns;
    const rows = this.rows(columns);
    if (this.offset >= rows.length) this.offset = 0;
    const shown = rows.slice(this.offset, this.offset + TrialTable.PAGE);
    const visible = columns.filter(([name, read]) => name !== "reason" || shown.some(read)).map(([name, read]) => [name, read, formatFor(shown.map(read))]);
    const headings = [h("th", { scope: "col", "aria-label": "Compare" }), ...visible.map(([name]) => this.heading(name))];
    const absence = stage.trials.length ? "No trial passes the filters." : "No trial has started yet.";
    redraw(this.body, rows.length ? table(headings, shown.map((trial) => this.row(trial, visible))) : nothing(absence));
    const turn = (by) => () => ((this.offset += by * TrialTable.PAGE), this.draw());
    const filtered = rows.length < stage.trials.length ? `, filtered from ${stage.trials.length}` : "";
    redraw(
      this.pager,
      rows.length > 0 && h("small", { role: "status" }, `${this.offset + 1} to ${this.offset + shown.length} of ${rows.length}${filtered}`),
      rows.length > TrialTable.PAGE && [
        button("Previous", turn(-1), { disabled: !this.offset }),
        button("Next", turn(1), { disabled: this.offset + TrialTable.PAGE >= rows.length }),
      ],
    );
    const compare = () => this.page.drawer.open(this.page.stage.name, [...this.chosen]);
    redraw(
      this.actions,
      [...this.page.charts.brushes].map(([name, { words }]) => h("small", {}, `${name}: ${words}`)),
      this.page.charts.brushes.size > 0 && button("Clear the brushes", () => this.page.charts.clearBrushes()),
      button("Compare", compare, { disabled: this.chosen.size < 2, title: "Tick two trials or more" }),
      button("Export CSV", () => this.export().catch((error) => redraw(this.problems, notice("FAILED", error.message))), { disabled: !rows.length }),
    );
  }

  heading(name) {
    const [sorted, direction] = this.sorting;
    const sort = () => {
      const { stage } = this.page;
      const best = name === stage.scoreName(0) || (name === "mean" && stage.repeats > 1) ? -stage.sign : 1;
      [this.sorting, this.offset] = [[name, this.sorting[0] === name ? -this.sorting[1] : best], 0];
      this.draw();
    };
    const order = sorted === name && (direction > 0 ? "ascending" : "descending");
    const arrow = order && h("span", { "aria-hidden": "true" }, direction > 0 ? " ↑" : " ↓");
    return h("th", { scope: "col", "aria-sort": order }, button(name, sort, { class: "link" }), arrow);
  }

  row(trial, [, , ...columns]) {
    const { number } = trial;
    const isBest = this.page.stage.isBest(trial);
    const choose = (event) => (this.chosen[event.target.checked ? "add" : "delete"](number), this.draw());
    const tick = { type: "checkbox", "aria-label": `Compare trial ${number}`, "data-key": `tick ${number}`, onchange: choose };
    const cells = [
      h("input", { ...tick, checked: this.chosen.has(number) }),
      [this.page.trialLink(trial.stage, number, `#${number}`), isBest && h("small", {}, " best"), trial.addedBy && h("small", {}, " added")],
      badge(trial.state),
      ...columns.map(([, read, format]) => h("td", { title: exact(read(trial)) }, format(read(trial)))),
    ];
    return { cells, class: isBest && "best" };
  }

  /** Without a filter, it is the whole run's, as the command line writes it. */
  async export() {
    const { run, stage, source } = this.page;
    const passing = new Set(this.rows(this.columns).map(({ number }) => number));
    const isWhole = !this.search.value.trim() && this.state.value === "any" && !this.page.charts.brushes.size;
    const { header, records } = await source.csv();
    const wanted = records.filter(([name, number]) => isWhole || (name === stage.name && passing.has(number)));
    const file = new Blob([header, ...wanted.map(([, , text]) => text)], { type: "text/csv" });
    h("a", { href: URL.createObjectURL(file), download: `${[run.name, run.id, run.item?.key, !isWhole && stage.name].filter(Boolean).join("-")}.csv` }).click();
  }
}
