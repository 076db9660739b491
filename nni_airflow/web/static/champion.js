// The History tab's champion: its versions, and the actions that those who may edit the DAG have.
"use strict";
/* exported ChampionPanel */

/**
 * @typedef {object} Version
 * @property {number} version
 * @property {string} change
 * @property {number?} restoredFrom
 * @property {number} date
 * @property {string} runId
 * @property {string?} metric
 * @property {number?} value
 * @property {number?} spread
 * @property {unknown} parameters
 * @property {string?} output
 *
 * @typedef {Version & { pin: { by: string, at: number }?, isRetired: boolean }} Champion
 * @typedef {{ action: string, by: string, at: number, version?: number, runId?: string }} Action
 * @typedef {{ versions: Version[], champion: Champion?, actions: Action[], mayEdit: boolean }} Past
 */

class ChampionPanel {
  dialog = new FormDialog();

  /**
   * @param {{ sweep: string, item?: string }} query Says whose history it is.
   * @param {Past} past
   * @param {() => Promise<unknown>} refresh
   */
  constructor(query, past, refresh) {
    this.query = query;
    this.past = past;
    this.refresh = refresh;
    this.format = formatFor([past.champion?.value, ...past.versions.map(({ value }) => value)]);
    this.inOneLine = summarizerFor(past.versions.map(({ parameters }) => parameters));
  }

  /**
   * @param {{ value: number?, spread: number? }} version
   * @param {(value: unknown) => string} format
   */
  static score({ value, spread }, format) {
    return value === null ? "not measured" : withSpread(value, spread, format);
  }

  tile() {
    const { champion, mayEdit } = this.past;
    if (!champion) return null;
    const { version, date, parameters, pin, isRetired } = champion;
    const hold = pin ? `${pin.by} pinned it on ${when(pin.at)}.` : isRetired && "It is retired: the next run replaces it.";
    const actions = mayEdit && [
      pin
        ? this.action("Unpin", "Unpin the champion", "Later runs may replace it again.", { action: "unpin" })
        : this.action("Pin", "Pin the champion", "Later runs hold their contests, and change nothing until you unpin it.", { action: "pin" }),
      !pin && !isRetired &&
        this.action("Retire", "Retire the champion", "The next run's best challenger replaces it without having to beat it.", { action: "retire" }),
    ];
    return tile(
      "Champion",
      ChampionPanel.score(champion, this.format),
      h("small", {}, `Version ${version}, trained for ${when(date)}: ${this.inOneLine(parameters)}`),
      hold && h("small", {}, hold),
      actions && h("div", { class: "row" }, actions),
    );
  }

  versions() {
    const { versions, champion, mayEdit } = this.past;
    if (!versions.length) return null;
    /** @param {Version} one */
    const state = (one) => {
      if (one.version === champion?.version) return "the champion";
      return one.output ? mayEdit && this.restoreButton(one.version) : "files removed";
    };
    /** @param {Version} one */
    const row = (one) => [
      one.version,
      one.restoredFrom ? `restored from ${one.restoredFrom}` : one.change,
      state(one),
      when(one.date),
      one.runId,
      ChampionPanel.score(one, this.format),
      one.metric,
      h("td", { class: "text" }, this.inOneLine(one.parameters)),
      h("td", { title: one.output }, one.output),
    ];
    const headings = ["version", "change", "", "date", "run", "mean of its repeats", "metric", "parameters", "output"];
    return section("Versions", headings, versions.map(row));
  }

  actions() {
    /** @param {Action} one */
    const row = ({ at, by, action, version, runId }) => [when(at), by, `${action} ${runId ? `the run ${runId}` : `version ${version}`}`];
    return this.past.actions.length > 0 && section("Actions", ["when", "who", "what"], this.past.actions.map(row));
  }

  /** @param {{ runId: string, isExcluded: boolean, isExcludedForAll?: boolean }} run */
  warmStartCell({ runId, isExcluded, isExcludedForAll }) {
    if (isExcludedForAll) return "excluded for all items";
    const change = isExcluded
      ? this.action("Include", "Include the run", `Later warm starts learn from ${runId} again.`, { action: "include", runId })
      : this.action("Exclude", "Exclude the run", `Later warm starts do not learn from ${runId}. The champion stays as it is.`, { action: "exclude", runId });
    return [isExcluded && "excluded ", this.past.mayEdit && change];
  }

  /** @param {number} version */
  restoreButton(version) {
    const later = this.past.champion?.pin ? "It stays pinned." : "The next run may replace it, unless you pin it.";
    const effect = `Its model and settings become the next version, and any DAG that is scheduled on its Asset is triggered. ${later}`;
    return this.action("Restore", `Restore version ${version}`, effect, { action: "restore", version });
  }

  /**
   * @param {string} label
   * @param {string} title
   * @param {string} effect
   * @param {object} request
   */
  action(label, title, effect, request) {
    return button(label, () => this.dialog.ask(title, effect, [], () => ask("history", this.query, request), this.refresh));
  }
}
