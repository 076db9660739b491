// The filter above the table of trials: words to look for, and comparisons like `lr < 0.01`.

/** @typedef {[name: string, read: (trial: TrialRow) => unknown]} TableColumn */
/** @typedef {(trial: TrialRow) => boolean} Test */

const SIGNS = "<>=!~≤≥≠";
const WORD = `"[^"]*"|'[^']*'|[^\\s${SIGNS}]+`;
const TERM = new RegExp(`(${WORD})?\\s*([${SIGNS}]+)\\s*(${WORD})?|(${WORD})`, "g");
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const STATES = /^(succeeded|early stopped|failed|canceled|running|waiting)$/;
const OTHER_LOGIC = /^(or|not|in|like|between|\|\|?)$/i;

/** @type {Record<string, (value: number, limit: number) => boolean>} */
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
/** @type {Record<string, string>} */
const SYNONYMS = { "==": "=", "≤": "<=", "≥": ">=", "≠": "!=" };

/** @param {string} word */
const unquoted = (word) => word.replace(/^(["'])(.*)\1$/, "$2");

/**
 * A trial must pass all of `tests`. A term that is not understood gives no test, and one of `problems`.
 * @param {string} text
 * @param {TableColumn[]} columns
 * @param {TrialRow[]} trials
 */
export function parseFilter(text, columns, trials) {
  const terms = [...text.matchAll(TERM)];
  const hasComparisons = terms.some(([, , operator]) => operator);
  const parsed = terms
    .filter(([term]) => !(hasComparisons && /^(and|&&?)$/i.test(term)))
    .map(([term, name, operator, operand, word]) => {
      const test = word ? wordTest(word, columns, hasComparisons) : comparisonTest([name, SYNONYMS[operator] ?? operator, operand], columns, trials);
      return typeof test === "string" ? `“${term.trim()}” is not understood, and filters nothing: ${test}` : test;
    });
  return { tests: parsed.filter((one) => typeof one !== "string"), problems: parsed.filter((one) => typeof one === "string") };
}

/**
 * @param {string} name
 * @param {TableColumn[]} columns
 */
const columnNamed = (name, columns) =>
  columns.find(([other]) => other === name) ??
  columns.find(([other]) => other.toLowerCase() === name.toLowerCase()) ??
  columns.find(([other]) => other === name.replace(/^(parameters|metrics)\./, "")) ?? // these are the CSV's names
  (name === "number" ? columns[0] : name === "value" ? columns[2] : undefined);

/**
 * @param {string} word
 * @param {TableColumn[]} columns
 * @param {boolean} hasComparisons
 * @returns {Test | string}
 */
function wordTest(word, columns, hasComparisons) {
  if (hasComparisons && OTHER_LOGIC.test(word)) return "a trial must meet all of the terms. To look for this word, put it in quotes.";
  if (word.includes(":") && columnNamed(word.split(":")[0], columns)) return `write ${word.replace(":", "=")}.`;
  const wanted = unquoted(word).toLowerCase();
  return (trial) => columns.some(([, read]) => exact(read(trial)).toLowerCase().includes(wanted));
}

/**
 * @param {(string | undefined)[]} term Its name, its operator and its operand.
 * @param {TableColumn[]} columns
 * @param {TrialRow[]} trials
 * @returns {Test | string}
 */
function comparisonTest([name, operator = "", operand], columns, trials) {
  if (!(operator in ORDERS || operator === "=" || operator === "!=")) return "the operators are <, <=, >, >=, = and !=.";
  if (!name || !operand) return "write a column, an operator and a value, like lr < 0.01.";
  const [, read] = columnNamed(unquoted(name), columns) ?? [];
  if (!read) return `there is no column ${name}. The columns are ${columns.map(([other]) => (other.includes(" ") ? `"${other}"` : other)).join(", ")}.`;
  const wanted = name.toLowerCase() === "state" ? inWords(unquoted(operand)) : unquoted(operand).toLowerCase();
  const number = NUMBER.test(wanted) ? Number(wanted) : null;
  const types = new Set(trials.map(read).filter((value) => value !== undefined && value !== null).map((value) => typeof value));
  if (operator in ORDERS) {
    if (number === null) return `${operand} is not a number like 0.01 or 1e-5.`;
    if (types.size && !types.has("number")) return `${name} holds no numbers.`;
    return (trial) => {
      const value = read(trial);
      return typeof value === "number" && ORDERS[operator](value, number);
    };
  }
  const isNull = ["null", "none"].includes(wanted);
  if (number === null && !isNull && types.size === 1 && types.has("number")) return `${operand} is not a number like 0.01 or 1e-5.`;
  /** @param {unknown} value */
  const equals = (value) => (typeof value === "number" ? value === number : value === null ? isNull : exact(value).toLowerCase() === wanted);
  const values = trials.map(read).filter((value) => value !== undefined);
  if (number === null && !isNull && values.length && !values.some(equals) && !(name.toLowerCase() === "state" && STATES.test(wanted)))
    return `no trial has that ${name}. There are ${[...new Set(values.map(exact))].slice(0, 10).join(", ")}.`;
  return (trial) => read(trial) !== undefined && equals(read(trial)) === (operator === "=");
}
