// Starts the History tab, and shows the history that the address names: a sweep's with its items, or one item's.
import { ItemList, itemHeading, linkTo, placeInAddress } from "./item_list.js";
import { RunActions } from "./run_list.js";

/**
 * @typedef {object} Latest
 * @property {{ date: number, status: string, best: { value: number, parameters: unknown }? }?} run
 * @property {{ version: number, value: number?, spread: number?, isPinned: boolean }?} champion
 *
 * @typedef {import("./item_list.js").Item & Partial<Latest> & { isAskedFor?: boolean }} PastItem
 * @typedef {Past & { runs: unknown[], items: PastItem[] }} History
 */

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @type {import("./item_list.js").Column<PastItem>[]} */
const COLUMNS = [
  { name: "latest run", cell: ({ run }) => run && when(run.date) },
  { name: "state", cell: ({ run }) => run && badge(run.status) },
  { name: "best score", cell: ({ run }, shown) => formatFor(shown.map((one) => one.run?.best?.value))(run?.best?.value) },
  { name: "its parameters", cell: ({ run }) => run?.best && summarize(run.best.parameters) },
  {
    name: "champion",
    cell: ({ champion }, shown) =>
      champion && `version ${champion.version}${champion.isPinned ? ", pinned" : ""}: ${ChampionPanel.score(champion, formatFor(shown.map((one) => one.champion?.value)))}`,
  },
];

/** A list whose rows are filled in as they come into view. @param {string} sweep */
function listOf(sweep) {
  const problem = h("div", { role: "alert", hidden: true });
  /** @param {PastItem[]} shown */
  const onShow = async (shown) => {
    const missing = shown.filter((item) => !item.isAskedFor);
    if (!missing.length) return;
    for (const item of missing) item.isAskedFor = true;
    try {
      const latest = /** @type {Record<string, Latest>} */ (await ask("item-histories", { sweep, item: missing.map(({ key }) => key) }));
      for (const item of missing) Object.assign(item, latest[item.key]);
      problem.hidden = true;
      list.draw();
    } catch (error) {
      for (const item of missing) item.isAskedFor = false;
      problem.hidden = false;
      redraw(problem, notice("FAILED", /** @type {Error} */ (error).message));
    }
  };
  const list = new ItemList(sweep, COLUMNS, { onShow });
  list.element.append(problem);
  return list;
}

class HistoryTab {
  /** Each sweep's is kept, so that its filter and its page are as they were left. @type {Map<string, ItemList<PastItem>>} */
  lists = new Map();
  visits = 0;

  /** @param {string[]} sweeps */
  constructor(sweeps) {
    this.sweeps = sweeps;
  }

  /** An answer is dropped if another place has been asked for meanwhile. */
  async showPlace() {
    const [place, visit] = [placeInAddress(), ++this.visits];
    const sweep = this.sweeps.find((id) => id === place.get("sweep")) ?? this.sweeps[0];
    const item = place.get("item");
    const query = { sweep, ...(item !== null && { item }) };
    const answer = /** @type {History | Error | null} */ (sweep ? await ask("history", query).catch((error) => error) : null);
    if (visit !== this.visits) return;
    for (const chart of Chart.all) chart.discard();
    const parts = answer instanceof Error ? [item !== null && linkTo("← All items", { sweep }), notice("FAILED", answer.message)] : this.describe(query, answer);
    main.replaceChildren(...h("div", {}, parts).childNodes);
  }

  /**
   * @param {{ sweep: string, item?: string }} query
   * @param {History?} history
   */
  describe(query, history) {
    const { sweep } = query;
    const item = query.item !== undefined && history?.items[0];
    const top = h("div", { class: "row" }, sweepChooser(this.sweeps, sweep), item && itemHeading(item, sweep));
    if (!history?.runs.length) {
      const absence = item ? "No run with this item has ended yet. " : "No sweep of this DAG has ended yet. ";
      return [top, nothing(h("strong", {}, absence), "Each run's best score, parameters and cost will appear here.")];
    }
    const list = !item && history.items.length > 0 && this.listWith(sweep, history.items);
    const [tiles, ...tables] = describeHistory(history, new ChampionPanel(query, history, () => this.showPlace()), new RunActions(query), Boolean(list));
    return [top, tiles, list, describeCharts(history), tables];
  }

  /**
   * @param {string} sweep
   * @param {PastItem[]} items
   */
  listWith(sweep, items) {
    const list = this.lists.get(sweep) ?? listOf(sweep);
    this.lists.set(sweep, list);
    list.rows = items;
    list.draw();
    return list.element;
  }
}

try {
  const { sweeps } = /** @type {{ sweeps: string[] }} */ (await ask("sweeps"));
  const tab = new HistoryTab(sweeps);
  addEventListener("hashchange", () => tab.showPlace());
  await tab.showPlace();
} catch (error) {
  redraw(main, notice("FAILED", /** @type {Error} */ (error).message));
}
