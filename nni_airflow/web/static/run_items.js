// The items of one run in the Sweep tab: their list, their progress, and the heading of one that is open.
import { ItemList, itemHeading } from "./item_list.js";

/**
 * @typedef {object} RunItem
 * @property {string} key
 * @property {Record<string, unknown>} inputs
 * @property {string} status
 * @property {string?} reason
 * @property {number} done
 * @property {number?} budget
 * @property {{ value: number, spread: number?, parameters: unknown }?} best
 *
 * @typedef {{ metric: string, mode: string? }} Goal
 */

const ITEM_STATES = ["SUCCEEDED", "FAILED", "CANCELED", "RUNNING", "WAITING"];

export class RunItems {
  /** In the order of `forEach`. @type {Map<string, RunItem>} */
  items = new Map();
  /** @type {import("./item_list.js").Column<RunItem>} */
  score = { name: "", value: ({ best }) => best?.value, cell: ({ best }, shown) => best && withSpread(best.value, best.spread, formatFor(shown.map((one) => one.best?.value))) };

  /** @param {string?} sweep It is null in a report, which has either the list or one item. */
  constructor(sweep) {
    this.sweep = sweep;
    /** @type {import("./item_list.js").Column<RunItem>[]} */
    const columns = [
      { name: "state", value: ({ status }) => inWords(status), cell: ({ status }) => badge(status) },
      { name: "trials done", value: ({ done }) => done, cell: ({ done, budget }) => (budget ? `${done} of ${Math.max(budget, done)}` : done) },
      this.score,
      { name: "its parameters", value: ({ best }) => (best ? summarize(best.parameters) : undefined) },
      { name: "reason", value: ({ reason }) => reason ?? undefined },
    ];
    this.list = new ItemList(sweep, columns, { states: ITEM_STATES });
    this.element = this.list.element;
    if (!sweep) this.element.append(h("small", {}, "For one item's trials, write a report with --item."));
  }

  /**
   * @param {RunItem[]} changed
   * @param {boolean} isWhole
   * @param {Goal} goal
   */
  take(changed, isWhole, { metric, mode }) {
    if (isWhole) this.items.clear();
    for (const item of changed) this.items.set(item.key, item);
    Object.assign(this.score, { name: `best ${metric === "default" ? "score" : metric}`, direction: mode === "maximize" ? -1 : 1 });
    this.list.rows = [...this.items.values()];
    if (changed.length) this.list.draw();
  }

  tiles() {
    const { rows } = this.list;
    const counts = Object.fromEntries(ITEM_STATES.map((state) => [state, rows.filter(({ status }) => status === state).length]));
    const done = rows.length - counts.RUNNING - counts.WAITING;
    return [
      tile("Items done", done < rows.length ? `${done} of ${rows.length}` : String(done), ...statesInBrief(counts, rows.length)),
      tile("Trials done", String(rows.reduce((sum, row) => sum + row.done, 0)), h("small", {}, "Of all items together.")),
    ];
  }

  /** @param {import("./item_list.js").Item} item */
  heading(item) {
    return itemHeading(item, this.sweep);
  }
}
