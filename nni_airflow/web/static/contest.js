// A champion's contest: who took part, how each repeat went, and why it ended so. Both tabs use it.

/**
 * @typedef {object} Contender
 * @property {number?} trial
 * @property {unknown} parameters
 * @property {number?} mean
 * @property {number?} spread
 * @property {(number | null)[]} [values] By repeat, with null for one that failed.
 *
 * @typedef {object} Contest
 * @property {string} change
 * @property {string?} reason
 * @property {number?} pValue
 * @property {Contender[]} candidates
 * @property {Contender?} challenger The best of the candidates.
 * @property {Contender?} defender
 * @property {Contender?} stored
 * @property {{ value: number?, spread: number?, model: "stored" | "retrained" | null }?} champion
 */

/** @type {Record<string, string>} */
const OUTCOMES = { promoted: "A new champion.", refreshed: "The champion was refreshed.", kept: "The champion stays." };
export const MODELS = { stored: "stored model", retrained: "retrained" };

/**
 * Each with its name in a sentence.
 * @param {Contest} contest
 * @returns {[string, Contender][]}
 */
function opponentsIn({ defender, stored, champion }) {
  const ofStored = champion?.model === "stored" ? "the champion's stored model" : "the champion, on its stored outputs";
  /** @type {[string, Contender][]} */
  const opponents = [];
  if (defender && exact(defender) !== exact(stored)) opponents.push(["the champion, retrained", defender]);
  if (stored) opponents.push([ofStored, stored]);
  return opponents;
}

/** @param {Contest} contest */
function describeDifferences(contest) {
  const { challenger, pValue } = contest;
  const sentences = opponentsIn(contest).map(([name, { mean }]) => {
    if (!challenger || challenger.mean === null || mean === null) return "";
    const difference = challenger.mean - mean;
    const share = mean ? ` (${Number((100 * Math.abs(difference / mean)).toPrecision(2))}%)` : "";
    const size = difference ? `${show(Math.abs(difference))}${share} ${difference > 0 ? "higher" : "lower"} than` : "the same as";
    return `The mean of trial ${challenger.trial} is ${size} that of ${name}.`;
  });
  return [...sentences, pValue === null ? "" : `The p-value is ${pValue < 0.001 ? "below 0.001" : Number(pValue.toPrecision(2))}.`].filter(Boolean).join(" ");
}

/**
 * @param {Contest} contest
 * @param {(number: number) => unknown} nameOfTrial
 */
export function describeContest(contest, nameOfTrial = (number) => `Trial ${number}`) {
  const role = contest.change === "promoted" ? " the new champion" : " the challenger";
  /** @type {[unknown, Contender][]} */
  const named = contest.candidates.map((one) => [[nameOfTrial(one.trial ?? 0), one.trial === contest.challenger?.trial && h("small", {}, role)], one]);
  for (const [name, one] of opponentsIn(contest)) named.push([name.replace("the", "The"), one]);
  const all = named.map(([, one]) => one);
  const rounds = Array.from({ length: Math.max(0, ...all.map(({ values }) => values?.length ?? 0)) }, (_, round) => round);
  const format = formatFor(all.flatMap(({ mean, values }) => [mean, ...(values ?? [])]));
  const inOneLine = summarizerFor(all.map(({ parameters }) => parameters));
  const rows = named.map(([name, { mean, spread, values = [], parameters }]) => [
    name,
    mean === null ? "failed" : withSpread(mean, spread, format),
    ...rounds.map((round) => (values[round] === null ? "failed" : format(values[round]))),
    inOneLine(parameters),
  ]);
  const differences = describeDifferences(contest);
  return [
    h("h2", {}, OUTCOMES[contest.change]),
    h("p", {}, contest.reason),
    differences && h("p", {}, differences),
    rows.length > 0 && scrolling("Contenders", table(["contender", "mean of its repeats", ...rounds.map((round) => `repeat ${round}`), "parameters"], rows)),
  ];
}
