// What both tabs use. Elements are built here and nowhere else, and every value becomes a text node.
"use strict";

function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** The element on which a pointer or the space bar is down, and by element, the drawing that waits for its release. */
const press = { target: null, waiting: new Map() };

/** A click is lost if its element is replaced meanwhile, and so is a drag on a chart. */
function isDeferredByPress(element, draw) {
  const isPressed = element.contains(press.target);
  if (isPressed) press.waiting.set(element, draw);
  else press.waiting.delete(element);
  return isPressed;
}

function followPresses() {
  let timer;
  const begin = ({ target }) => (clearTimeout(timer), (press.target = target));
  const end = () => ((press.target = null), setTimeout(() => [...press.waiting.values()].forEach((draw) => draw())));
  addEventListener("pointerdown", begin, true);
  addEventListener("keydown", (event) => event.key === " " && begin(event), true);
  for (const name of ["click", "pointercancel", "contextmenu"]) addEventListener(name, end, true);
  addEventListener("blur", end);
  for (const name of ["pointerup", "keyup"]) addEventListener(name, () => (clearTimeout(timer), (timer = setTimeout(end, 400))), true); // a tap's click comes late
}

/** Replaces an element's content if that differs, and gives the focus back to the control with the same key. */
function redraw(element, ...children) {
  if (isDeferredByPress(element, () => redraw(element, ...children))) return;
  const draft = h("div", {}, ...children);
  if (draft.innerHTML === element.innerHTML) return;
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...draft.childNodes);
  if (key) [...element.querySelectorAll("[data-key]")].find((other) => other.dataset.key === key)?.focus({ preventScroll: true });
}

const button = (text, onclick, more = {}) => h("button", { type: "button", "data-key": text, onclick, ...more }, text);
const tone = (state) => ({ "--tone": `var(--${state})` });
const inWords = (state) => state.toLowerCase().replace("_", " ");
const badge = (state, text = inWords(state)) => h("span", { class: "state", style: tone(state) }, text);
const notice = (state, ...content) => h("p", { class: "notice", style: tone(state) }, ...content);
const nothing = (...content) => h("p", { class: "nothing" }, ...content);
const tile = (name, figure, ...more) => h("div", { class: "card" }, h("small", {}, name), h("strong", {}, figure), ...more);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** It can take the focus, so that a keyboard can scroll it. */
const scrolling = (label, content) => h("div", { class: "scroll", role: "group", "aria-label": label, tabindex: 0, "data-key": label }, content);

function table(headings, rows) {
  const cell = (content) => (content instanceof HTMLTableCellElement ? content : h("td", {}, content));
  const head = h("tr", {}, headings.map((text) => (text instanceof HTMLTableCellElement ? text : h("th", { scope: "col" }, text))));
  const body = rows.map((row) => h("tr", { class: row.class }, (row.cells ?? row).map(cell)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

const FEWEST_DIGITS = 4;
const MOST_DIGITS = 15; // beyond these lie the errors of floating point

/** A fraction gets more digits where it would otherwise read as a whole number. */
function withDigits(value, digits) {
  if (value === undefined) return "";
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isSafeInteger(value)) return String(value);
  const [rounded, size] = [Number(value.toPrecision(digits)), Math.abs(value)];
  if (size < 1e-3 || size >= 1e9) return rounded.toExponential();
  return Number.isInteger(rounded) && digits < MOST_DIGITS ? withDigits(value, digits + 1) : String(rounded);
}

/** For a value that stands alone. */
const show = (value) => withDigits(value, FEWEST_DIGITS);
/** For the ticks of an axis, and for a tooltip. */
const inFull = (value) => withDigits(value, 12);

/** Gives a function that shows a value with as many digits as tell all of `values` apart. */
function formatFor(values) {
  const numbers = values.filter((value) => typeof value === "number");
  const distinctAt = (digits) => new Set(numbers.map((value) => withDigits(value, digits))).size;
  const distinct = distinctAt(MOST_DIGITS);
  let digits = FEWEST_DIGITS;
  while (distinctAt(digits) < distinct) digits += 1;
  return (value) => withDigits(value, digits);
}

const withSpread = (mean, spread, format = show) => (typeof spread === "number" ? `${format(mean)} ± ${show(spread)}` : format(mean));

/** A bar and a line of text, from how many of `whole` are in each state. */
function statesInBrief(counts, whole) {
  const states = Object.keys(counts).filter((state) => counts[state]);
  const segment = (state) => h("span", { style: { width: `${(100 * counts[state]) / whole}%`, background: `var(--${state})` } });
  const detail = states.map((state) => `${counts[state]} ${inWords(state)}`).join(", ") || "None has started.";
  return [h("span", { class: "bar" }, states.map(segment)), h("small", {}, detail)];
}

const exact = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

function duration(seconds) {
  if (seconds < 59.5) return `${seconds < 10 ? Number(seconds.toFixed(seconds < 1 ? 2 : 1)) : Math.round(seconds)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** Nested parameters as `optimizer.momentum`. A choice's `_name` stands for the choice. */
function flatten(value, path = "", into = new Map()) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return into.set(path || "parameters", value);
  for (const [name, child] of Object.entries(value)) flatten(child, name === "_name" && path ? path : path ? `${path}.${name}` : name, into);
  return into;
}

/** Like `formatFor`, for several sets of parameters that are each shown in one line. */
function summarizerFor(sets) {
  const [flats, formats] = [sets.map((parameters) => flatten(parameters)), new Map()];
  const formatOf = (name) => formats.get(name) ?? formats.set(name, formatFor(flats.map((flat) => flat.get(name)))).get(name);
  return (parameters) => [...flatten(parameters)].map(([name, value]) => `${name}=${formatOf(name)(value)}`).join("  ");
}

const summarize = (parameters) => summarizerFor([])(parameters);

/** An axis for one parameter: logarithmic if its values span decades, and by category if they are not all numbers. */
function axisFor(values, isLogarithmic = false) {
  const known = values.filter((value) => value !== undefined);
  if (!known.every((value) => typeof value === "number")) {
    const data = [...new Set(known.map(exact))].sort();
    return { axis: { type: "category", data }, place: (value) => (value === undefined ? null : exact(value)) };
  }
  const [low, high] = known.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
  const median = known.toSorted((a, b) => a - b)[known.length >> 1];
  const type = low > 0 && (isLogarithmic || (high / low > 50 && median < high / 4)) ? "log" : "value";
  return { axis: { type, scale: true, axisLabel: { formatter: inFull, hideOverlap: true } }, place: (value) => value ?? null };
}

/** An Airflow that has no login cookie keeps its user's token in the browser's storage. */
function loginHeader() {
  const token = document.querySelector("meta[name=token-login]") && localStorage.getItem("token");
  return token ? { Authorization: `Bearer ${token}` } : {};
}

const ANSWER_SECONDS = 30;

async function ask(route, query = {}, body = undefined) {
  const parameters = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => [value].flat().map((one) => [name, one])));
  const headers = { "X-Requested-With": "nni-airflow", ...loginHeader() };
  const abort = new AbortController();
  const doubt = body ? " It may have taken the change all the same." : "";
  const timer = setTimeout(() => abort.abort(new Error(`Airflow has not answered in ${ANSWER_SECONDS} seconds.${doubt}`)), ANSWER_SECONDS * 1000);
  try {
    const response = await fetch(`api/${route}?${parameters}`, { headers, signal: abort.signal, ...(body && { method: "POST", body: JSON.stringify(body) }) });
    if (response.ok) return await response.json();
    if (response.status === 401) throw new Error("Your Airflow session has ended. Log in to Airflow, and reload this page.");
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(typeof detail === "string" ? detail : `Airflow answered ${response.status}.`);
  } finally {
    clearTimeout(timer);
  }
}

function sweepChooser(sweeps, chosen) {
  const choose = ({ target }) => {
    location.hash = new URLSearchParams({ sweep: target.value });
    target.value = chosen; // the page that it is on may be shown again
  };
  const options = sweeps.map((id) => h("option", { value: id, selected: id === chosen }, id.replace(/\.plan$/, "")));
  return sweeps.length > 1 && h("select", { "aria-label": "Sweep", "data-key": "sweep", onchange: choose }, options);
}

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const chartLibrary = new Promise((resolve) =>
  window.echarts ? resolve() : document.getElementById("chart-library").addEventListener("load", resolve),
);

/** A titled chart. It is drawn only while in view, and an update keeps its zoom and its brushes. */
class Chart {
  static all = new Set();

  constructor(title, hint, { wide = false, events = {}, afterDrawing = () => {}, onEnteringView = () => {} } = {}) {
    Object.assign(this, { events, afterDrawing, selects: new Map(), controls: h("div", { class: "row" }, h("h2", {}, title)) });
    this.plot = h("div", { class: "plot", role: "img", "aria-label": `${title}. The table has the same figures.` });
    this.hint = h("small", {}, hint);
    this.empty = nothing();
    this.element = h("section", { class: wide ? "card wide" : "card" }, this.controls, this.hint, this.plot, this.empty);
    new ResizeObserver(() => this.instance?.resize()).observe(this.plot);
    new IntersectionObserver((entries) => (this.isInView = entries.at(-1).isIntersecting) && (onEnteringView(), this.draw())).observe(this.element);
    Chart.all.add(this);
  }

  /** `describe` gives ECharts' options, or else text that says why there is nothing to draw. */
  update(describe, { afresh = false } = {}) {
    [this.describe, this.isStale] = [describe, true];
    this.startsAfresh ||= afresh;
    this.draw();
  }

  /** For `describe` to call. It offers `names` above the chart, and returns the one that is chosen. */
  choose(label, names, byDefault = names[0]) {
    if (!this.selects.has(label)) {
      const onchange = ({ target }) => ((target.dataset.chosen = target.value), this.update(this.describe, { afresh: true }));
      this.selects.set(label, this.controls.appendChild(h("select", { "aria-label": label, title: label, onchange })));
    }
    const select = this.selects.get(label);
    const chosen = names.includes(select.dataset.chosen) ? select.dataset.chosen : byDefault;
    redraw(select, names.map((name) => h("option", { value: name }, name)));
    Object.assign(select, { value: chosen, hidden: names.length < 2 });
    return chosen;
  }

  async draw() {
    await chartLibrary;
    await new Promise((resolve) => setTimeout(resolve)); // so that input is handled between two charts
    if (isDeferredByPress(this.plot, () => this.draw()) || !this.isStale || !this.isInView) return;
    const options = this.describe();
    const isEmpty = typeof options === "string";
    [this.isStale, this.plot.hidden, this.hint.hidden, this.empty.hidden] = [false, isEmpty, isEmpty, !isEmpty];
    if (isEmpty) return void (this.empty.textContent = options);
    if (!this.instance) {
      this.instance = echarts.init(this.plot, Chart.theme());
      for (const entry of Object.entries(this.events)) this.instance.on(...entry);
    }
    const common = { animation: false, grid: { left: 8, right: 24, top: 32, bottom: 4, outerBoundsMode: "same" } };
    this.instance.setOption({ ...common, ...options }, this.startsAfresh ? { notMerge: true } : { replaceMerge: ["series"] });
    this.startsAfresh = false;
    this.afterDrawing();
  }

  dispose() {
    this.instance?.dispose();
    [this.instance, this.isStale] = [null, false];
  }

  /** For a chart that is never shown again. */
  discard() {
    this.dispose();
    Chart.all.delete(this);
  }

  static theme() {
    const [text, line] = [colour("muted"), colour("line")];
    const axis = {
      axisLine: { lineStyle: { color: line } },
      axisTick: { lineStyle: { color: line } },
      axisLabel: { color: text },
      nameTextStyle: { color: text },
      splitLine: { lineStyle: { color: line, opacity: 0.6 } },
    };
    return {
      textStyle: { color: text },
      legend: { textStyle: { color: text } },
      tooltip: { backgroundColor: colour("page"), borderColor: line, textStyle: { color: colour("text"), fontSize: 12 } },
      ...Object.fromEntries(["valueAxis", "logAxis", "categoryAxis", "timeAxis"].map((name) => [name, axis])),
    };
  }

  /** A tooltip that is given as a string would be taken for HTML. */
  static tooltip(describe) {
    return { confine: true, formatter: (item) => h("div", { class: "text", style: { "max-width": "320px" } }, describe(item)) };
  }

  static legend = { top: 0, right: 0, itemWidth: 14, itemHeight: 9 };
  static axisName = (name) => ({ name, nameLocation: "middle", nameGap: 22 });
}

/** Inside Airflow, its theme; anywhere else, the system's. */
function followTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const airflow = window.frameElement && parent.document.documentElement;
  const apply = () => {
    const isDark = airflow ? airflow.classList.contains("dark") : preference.matches;
    if (isDark === document.documentElement.classList.contains("dark")) return;
    document.documentElement.classList.toggle("dark", isDark);
    for (const chart of Chart.all) (chart.dispose(), chart.describe && chart.update(chart.describe));
  };
  if (airflow) new MutationObserver(apply).observe(airflow, { attributeFilter: ["class"] });
  preference.addEventListener("change", apply);
  apply();
}

followTheme();
followPresses();
