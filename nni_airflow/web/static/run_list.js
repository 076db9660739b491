// What the History tab's list of runs opens: a run's contest, and the comparison of two runs that are ticked.
import { describeComparison } from "./comparison.js";
import { MODELS, describeContest } from "./contest.js";

/** @typedef {{ runId: string, date: number, decision: { change: string, version: number? }?, contest: import("./contest.js").Contest? }} PastRun */

export class RunActions {
  /** @type {Set<PastRun>} */
  ticked = new Set();
  dialog = /** @type {HTMLDialogElement} */ (h("dialog"));
  tools = h("div", { class: "row push" });
  /** @type {Chart[]} */
  charts = [];
  openings = 0;

  /** @param {{ sweep: string, item?: string }} query Says whose history it is. */
  constructor(query) {
    this.query = query;
    this.drawTools();
  }

  drawTools() {
    const isPair = this.ticked.size === 2;
    redraw(this.tools, !isPair && h("small", {}, "Tick two runs to compare them."), button("Compare", () => this.compare(), { disabled: !isPair }));
  }

  /** @param {PastRun} run */
  tick(run) {
    const onchange = () => {
      if (!this.ticked.delete(run)) this.ticked.add(run);
      this.drawTools();
    };
    return h("input", { type: "checkbox", "aria-label": `Compare the run ${run.runId}`, onchange });
  }

  /** @param {PastRun} run */
  decision({ runId, decision, contest }) {
    if (!decision || !contest) return null;
    const text = decision.version ? `version ${decision.version}, ${decision.change}` : "none";
    return button(text, () => this.open(`The contest of ${runId}`, describeContest(contest)), { class: "link", "aria-haspopup": "dialog" });
  }

  /**
   * @param {PastRun} run
   * @param {(value: unknown) => string} format
   */
  championScore({ contest }, format) {
    if (!contest?.champion) return null;
    const { value, spread, model } = contest.champion;
    return [value === null ? "failed" : withSpread(value, spread, format), model && h("small", {}, ` ${MODELS[model]}`)];
  }

  async compare() {
    const [a, b] = [...this.ticked].sort((one, other) => one.date - other.date).map(({ runId }) => runId);
    const body = h("div", { class: "stack" }, nothing("Loading…"));
    const opening = this.open("What changed", body);
    try {
      const comparison = /** @type {import("./comparison.js").Comparison} */ (await ask("compare", { ...this.query, a, b }));
      if (opening !== this.openings) return;
      const { content, charts } = describeComparison(comparison);
      this.charts = charts;
      body.replaceChildren(...content);
    } catch (error) {
      redraw(body, notice("FAILED", /** @type {Error} */ (error).message));
    }
  }

  /**
   * Returns a number by which to tell whether the dialog still shows this.
   * @param {string} title
   * @param {unknown} content
   */
  open(title, content) {
    for (const chart of this.charts.splice(0)) chart.discard();
    const head = h("div", { class: "row" }, h("h1", {}, title), button("Close", () => this.dialog.close(), { class: "push" }));
    this.dialog.replaceChildren(h("div", { class: "stack" }, head, content));
    this.dialog.ariaLabel = title;
    this.dialog.showModal();
    return ++this.openings;
  }
}
