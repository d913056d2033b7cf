// Formatting of numbers, times, rules and measures.

import { getLabel } from "./labels.js";

const createFormatter = (options) => new Intl.NumberFormat("en", options).format;
const formatSignificant = createFormatter({ maximumSignificantDigits: 3 });
const formatDecimal = createFormatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });

// Adds digits where rounding would turn a ratio into 0% or 100%, which mean never and always.
function createPercentFormatter(options) {
  const formatRounded = createFormatter({ style: "percent", ...options });
  return (ratio) => {
    const distance = Math.min(ratio, 1 - ratio);
    if (distance <= 0 || !/^(0|100)(\.0+)?%$/.test(formatRounded(ratio))) return formatRounded(ratio);
    const maximumFractionDigits = Math.ceil(-Math.log10(distance * 100));
    return createFormatter({ style: "percent", maximumFractionDigits })(ratio);
  };
}

export const formatInteger = createFormatter({ maximumFractionDigits: 0 });
export const formatPercent = createPercentFormatter({ maximumSignificantDigits: 3 });
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatRule = (rule) =>
  [rule.antecedent, rule.consequent].map((items) => items.map(getLabel).join(", ")).join(" → ");
export const formatRuleSummary = (rule) =>
  `${formatRule(rule)}: confidence ${formatMeasure(rule, "confidence")}, lift ${formatMeasure(rule, "lift")}`;
export const formatTime = (time) =>
  new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function formatDuration(seconds) {
  const units = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, unitSeconds] = units.find(([, unitSeconds]) => seconds >= unitSeconds) ?? ["s", 1];
  return `${formatInteger(Math.max(0, seconds / unitSeconds))} ${unit}`;
}

const formatFixedPercent = createPercentFormatter({ minimumFractionDigits: 1 });
const formatPrecisePercent = createPercentFormatter({
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
// JSON encodes infinity as null. Only conviction can be infinite.
const formatConviction = (value) => (value === null ? "∞" : formatDecimal(value));
const formatProbability = (value) =>
  value < 1e-300 ? "≈ 0" : value < 0.001 ? value.toExponential(1) : formatSignificant(value);

const defineMeasure = (label, definition, format = formatDecimal) => ({ label, definition, format });

export const MEASURES = {
  count: defineMeasure("Baskets", "The number of baskets with both sides.", formatInteger),
  support: defineMeasure("Support", "The share of all baskets that have both sides.", formatPrecisePercent),
  confidence: defineMeasure(
    "Confidence",
    "The share of “if” baskets that also have “then”.",
    formatFixedPercent,
  ),
  lift: defineMeasure("Lift", "How many times as often as chance the sides occur together; 1 is no link."),
  interest: defineMeasure("Interest", "Confidence minus the share of all baskets that have “then”."),
  leverage: defineMeasure("Leverage", "Support minus the support that chance would give.", formatSignificant),
  conviction: defineMeasure(
    "Conviction",
    "How many times as often the rule would fail by chance.",
    formatConviction,
  ),
  zhang: defineMeasure("Zhang", "From −1, if the sides exclude each other, to 1, if “then” needs “if”."),
  jaccard: defineMeasure("Jaccard", "The share of baskets with either side that have both."),
  certainty: defineMeasure(
    "Certainty",
    "How far confidence rises from the overall rate of “then” towards 100%.",
  ),
  kulczynski: defineMeasure("Kulczynski", "The mean of the confidences in both directions."),
  p_value: defineMeasure(
    "p-value",
    "The probability of this many shared baskets or more by chance.",
    formatProbability,
  ),
};

export const formatMeasure = (values, name) => MEASURES[name].format(values[name]);
