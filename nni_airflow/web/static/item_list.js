// The items of `forEach` as a table that can be filtered, sorted and paged. Both tabs use it.

/**
 * @typedef {object} Item
 * @property {string} key
 * @property {Record<string, unknown>?} inputs
 * @property {string} [status]
 */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row, shown: Row[]) => unknown} [cell] What it shows, if that is not its value. `shown` are the rows of the page.
 * @property {(row: Row) => string | number | undefined} [value] Without it, the column is neither searched nor sorted.
 * @property {number} [direction] -1 if the highest value comes first.
 */

const ITEMS_PER_PAGE = 25;
const naturally = new Intl.Collator(undefined, { numeric: true });

/** Numbers are not rounded, since they may be ids. @param {Item} item */
export const describeInputs = ({ inputs }) => Object.entries(inputs ?? {}).map(([name, value]) => `${name}=${exact(value)}`).join("  ");

/** What the page's address says after its `#`. In a tab, Airflow's own address says where to begin. */
export const placeInAddress = () => new URLSearchParams((location.hash || (window.frameElement ? parent.location.hash : "")).slice(1));

/**
 * A link to a sweep's list of items, or to one item.
 * @param {string} text
 * @param {{ sweep: string, item?: string }} place
 */
export const linkTo = (text, place) => h("a", { href: `#${new URLSearchParams(place)}`, "data-key": `to ${place.item}` }, text);

/**
 * Says which item a page shows.
 * @param {Item} item
 * @param {string?} sweep Without it, there is no list to go back to.
 */
export const itemHeading = (item, sweep) => [
  sweep && linkTo("← All items", { sweep }),
  h("h2", {}, `Item ${item.key}`),
  h("span", { class: "muted text" }, describeInputs(item)),
];

/** @template {Item} Row */
export class ItemList {
  /** @type {Row[]} */
  rows = [];
  /** @type {Column<Row>?} */
  sortedBy = null;
  direction = 1;
  offset = 0;
  search = /** @type {HTMLInputElement} */ (h("input", { type: "search", "aria-label": "Filter", placeholder: "Filter", oninput: () => this.turnTo(0) }));
  body = h("div", { class: "scroll" });
  pager = h("div", { class: "row" });

  /**
   * @param {string?} sweep Without it, the items cannot be opened.
   * @param {Column<Row>[]} columns Those after the key and the inputs.
   * @param {{ states?: string[], onShow?: (rows: Row[]) => void }} options
   */
  constructor(sweep, columns, { states = [], onShow }) {
    /** @type {Column<Row>[]} */
    this.columns = [
      { name: "item", value: ({ key }) => key, cell: ({ key }) => (sweep ? linkTo(key, { sweep, item: key }) : key) },
      { name: "inputs", value: describeInputs },
      ...columns,
    ];
    this.onShow = onShow;
    const options = [h("option", { value: "any" }, "any state"), states.map((state) => h("option", { value: state }, inWords(state)))];
    this.state = /** @type {HTMLSelectElement} */ (h("select", { "aria-label": "State", hidden: !states.length, onchange: () => this.turnTo(0) }, options));
    const tools = h("div", { class: "row" }, h("h2", {}, "Items"), this.search, this.state);
    this.element = h("section", { class: "card stack", "aria-label": "Items" }, tools, this.body, this.pager);
  }

  /** @param {number} offset */
  turnTo(offset) {
    this.offset = offset;
    this.draw();
  }

  draw() {
    const rows = this.sorted(this.filtered());
    if (this.offset >= rows.length) this.offset = 0;
    const { offset } = this;
    const shown = rows.slice(offset, offset + ITEMS_PER_PAGE);
    /** @param {Row} row */
    const cells = (row) => this.columns.map(({ cell, value }) => h("td", { title: value?.(row) }, cell ? cell(row, shown) : value?.(row)));
    redraw(this.body, rows.length ? table(this.columns.map((column) => this.heading(column)), shown.map(cells)) : nothing("No item passes the filters."));
    const filtered = rows.length < this.rows.length ? `, filtered from ${this.rows.length}` : "";
    redraw(
      this.pager,
      rows.length > 0 && h("small", { role: "status" }, `${offset + 1} to ${offset + shown.length} of ${rows.length}${filtered}`),
      rows.length > ITEMS_PER_PAGE && [
        button("Previous", () => this.turnTo(this.offset - ITEMS_PER_PAGE), { disabled: !offset }),
        button("Next", () => this.turnTo(this.offset + ITEMS_PER_PAGE), { disabled: offset + ITEMS_PER_PAGE >= rows.length }),
      ],
    );
    this.onShow?.(shown);
  }

  /** Only text is searched, or the digits of an id would also be found in most scores. */
  filtered() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    /** @param {Row} row */
    const hasTheWords = (row) => {
      const text = this.columns.map(({ value }) => value?.(row)).filter((value) => typeof value === "string").join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    return this.rows.filter((row) => ["any", row.status].includes(this.state.value) && (!words.length || hasTheWords(row)));
  }

  /** Those without a value come last, in either direction. @param {Row[]} rows */
  sorted(rows) {
    const read = this.sortedBy?.value;
    if (!read) return rows;
    return rows.toSorted((one, other) => {
      const [a, b] = [read(one), read(other)];
      if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
      return this.direction * (typeof a === "number" && typeof b === "number" ? a - b : naturally.compare(String(a), String(b)));
    });
  }

  /** @param {Column<Row>} column */
  heading(column) {
    if (!column.value) return column.name;
    const sort = () => {
      this.direction = this.sortedBy === column ? -this.direction : (column.direction ?? 1);
      this.sortedBy = column;
      this.turnTo(0);
    };
    const order = this.sortedBy === column && (this.direction > 0 ? "ascending" : "descending");
    const arrow = order && h("span", { "aria-hidden": "true" }, this.direction > 0 ? " ↑" : " ↓");
    return h("th", { scope: "col", "aria-sort": order }, button(column.name, sort, { class: "link" }), arrow);
  }
}
