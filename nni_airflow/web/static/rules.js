// The rules that a stage runs under, and what is said of it once it has ended.

/**
 * @typedef {object} Rules
 * @property {string[]} constraints
 * @property {string[]} failIf
 * @property {{ target: number?, patience: number?, total: Record<string, number> }?} stop
 *
 * @typedef {{ rules: Rules, repeats: number, assessor: string?, review: { stoppedBy: string?, warnings: string[] }? }} RuledStage
 */

/** @param {RuledStage} stage */
export function describeRules({ rules: { constraints, failIf, stop }, repeats, assessor, review }) {
  const ends = [
    typeof stop?.target === "number" && `a score reaches ${exact(stop.target)}`,
    stop?.patience && `${count(stop.patience, "result")} in a row bring no improvement`,
    ...Object.entries(stop?.total ?? {}).map(([name, budget]) => `${name} would add up to more than ${exact(budget)}`),
  ].filter(Boolean);
  const sentences = [
    constraints.length > 0 && `A trial can win only if ${constraints.join(" and ")}.`,
    failIf.length > 0 && `The sweep fails if its best trial has ${failIf.join(" or ")}.`,
    repeats > 1 && `Each parameter set runs ${repeats} times, and its mean counts.`,
    assessor && `${assessor} stops poor trials early.`,
    ends.length > 0 && `The search ends when ${ends.join(", or when ")}.`,
    review?.stoppedBy && `It ended early, by the rule ${review.stoppedBy}.`,
  ].filter(Boolean);
  return sentences.length > 0 && [h("h2", {}, "Rules"), h("ul", {}, sentences.map((text) => h("li", {}, text)))];
}
