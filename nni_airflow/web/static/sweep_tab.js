// Starts the Sweep tab or a report, shows the run or the item that the address names, and keeps that current.
import { describeContest } from "./contest.js";
import { Explorer } from "./explore.js";
import { parseFilter } from "./filter.js";
import { placeInAddress } from "./item_list.js";
import { describeRules } from "./rules.js";
import { RunItems } from "./run_items.js";

/** @typedef {{ sweeps: string[], mayEdit: boolean, dagRunState: string }} Found */

/** @param {number} seconds */
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
/** The page's own scripts are no modules, so they are handed what they use of these. */
const modules = { Explorer, describeContest, describeRules, parseFilter };

/** @param {string?} run */
async function findSweeps(run) {
  for (;;) {
    const found = /** @type {Found | Error} */ (await ask("sweeps", { run }).catch((error) => error));
    if (found instanceof Error) {
      redraw(main, notice("FAILED", found.message));
      await pause(10);
      continue;
    }
    if (found.sweeps.length) return found;
    const mayCome = ["queued", "running"].includes(found.dagRunState);
    const advice = mayCome ? "If this DAG has one, it appears here once its task plan has run." : "If this DAG has one, its task plan did not succeed: see that task's log.";
    redraw(main, nothing(h("strong", {}, mayCome ? "No sweep has begun. " : "This run has no sweep. "), advice));
    await pause(mayCome ? 2 : 20);
  }
}

class SweepTab {
  /** The page of each sweep as a whole is kept, so that its list is as it was left. @type {Map<string, SweepPage>} */
  kept = new Map();
  /** @type {SweepPage?} */
  page = null;

  /**
   * @param {string?} run
   * @param {Found} found
   */
  constructor(run, found) {
    this.run = run;
    this.found = found;
  }

  async follow() {
    addEventListener("hashchange", () => this.showPlace());
    await this.showPlace();
    for (;;) {
      await pause(this.page?.run?.status === "RUNNING" ? 2 : 10); // a run that has ended may be cleared, and go on
      if (!document.hidden) await this.page?.refresh();
    }
  }

  async showPlace() {
    const place = placeInAddress();
    const sweep = this.found.sweeps.find((id) => id === place.get("sweep")) ?? this.found.sweeps[0];
    const item = place.get("item");
    if (!this.kept.has(sweep)) this.kept.set(sweep, this.pageOf(sweep, null));
    const page = item === null ? /** @type {SweepPage} */ (this.kept.get(sweep)) : this.pageOf(sweep, item);
    this.page?.leave({ forGood: ![...this.kept.values()].includes(this.page) });
    this.page = page;
    page.enter();
    scrollTo(0, 0);
    await page.refresh();
    const stage = place.get("stage") ?? "";
    if (page !== this.page || !page.stages.has(stage) || !place.has("trial")) return;
    page.showStage(stage);
    page.drawer.open(stage, [Number(place.get("trial"))]);
  }

  /**
   * @param {string} sweep
   * @param {string?} item
   */
  pageOf(sweep, item) {
    const { sweeps, mayEdit } = this.found;
    const chooser = () => sweepChooser(sweeps, sweep);
    const source = new ServerSource({ run: this.run, sweep, ...(item !== null && { item }) });
    return new SweepPage(source, new RunItems(sweep), modules, { mayEdit, chooser });
  }
}

async function start() {
  const snapshot = document.getElementById("snapshot");
  if (snapshot) {
    const page = new SweepPage(new SnapshotSource(JSON.parse(snapshot.textContent ?? "")), new RunItems(null), modules);
    page.enter();
    return page.refresh();
  }
  const run = new URLSearchParams(location.search).get("run");
  return new SweepTab(run, await findSweeps(run)).follow();
}

start().catch((error) => redraw(main, notice("FAILED", error.message)));
