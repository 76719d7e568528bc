// Values as people read them.

const LOCALE = "en-US"; // the page's language, and the way the server's messages write numbers
const orDash = (write) => (value) => (value === null || value === undefined ? "–" : write(value));

export const count = orDash((value) => value.toLocaleString(LOCALE));
export const percent = orDash((value) => `${(100 * value).toFixed(1)}%`);
export const plural = (amount, one, many = `${one}s`) => `${count(amount)} ${amount === 1 ? one : many}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

const fixed = (digits) => orDash((value) => value.toFixed(digits).replace(/^-(?=[0.]+$)/, ""));

/** To four digits or two decimals, whichever shows more. */
export const number = orDash((value) => {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e15)) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString(LOCALE, size < 100 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 2 });
});

export const duration = orDash((seconds) => {
  if (seconds < 0.9995) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const bytes = orDash((size) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const moment = orDash((time) =>
  new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
);

/** From days since 1970. */
export const day = (days) => new Date(days * 86_400_000).toISOString().slice(0, 10);

/** A parameter's value, whatever its type. */
export function setting(value) {
  if (value === null || value === undefined) return "none";
  if (typeof value === "object") return JSON.stringify(value);
  return typeof value === "number" && !Number.isInteger(value) ? number(value) : String(value);
}

export const TASKS = { classification: "Classification", regression: "Regression", one_class: "One class" };

export const workOf = (record) => ({ predict: "Prediction", compare: "Comparison" })[record.kind] ?? TASKS[record.task];

export const MEASURES = {
  accuracy: { title: "Accuracy", write: percent },
  balanced_accuracy: { title: "Balanced accuracy", write: percent },
  auc: { title: "AUC", write: fixed(4) },
  average_precision: { title: "Average precision", write: fixed(4) },
  log_loss: { title: "Log loss", write: number, isLoss: true },
  f1_macro: { title: "Macro F1", write: fixed(3) },
  f1: { title: "F1", write: fixed(3) },
  rmse: { title: "RMSE", write: number, isLoss: true },
  mae: { title: "MAE", write: number, isLoss: true },
  r2: { title: "R²", write: fixed(3) },
  flagged: { title: "Share flagged", write: percent },
};

export const MAIN_MEASURE = { classification: "accuracy", regression: "rmse", one_class: "flagged" };
