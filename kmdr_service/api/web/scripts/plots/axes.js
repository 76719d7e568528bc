// An axis is { share(value), ticks, write(tick) }, where `share` runs from 0 at one end to 1 at the other.

const TICKS = 5;
const MOST_LOG_TICKS = 9;

export const extent = (values) => [Math.min(...values), Math.max(...values)];

const sequence = (first, last) => Array.from({ length: last - first + 1 }, (_, index) => first + index);
const thinned = (ticks) => ticks.filter((_, index) => index % Math.ceil(ticks.length / MOST_LOG_TICKS) === 0);

/** Enough digits to tell one tick from the next. */
function writeTick(value, step) {
  const size = Math.abs(value);
  if (size && (step < 1e-5 || step >= 1e6)) return Number(value.toPrecision(10)).toExponential().replace("+", "");
  const digits = value ? Math.max(0, -Math.floor(Math.log10(step) + 1e-9)) : 0;
  return (value || 0).toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** With `round`, the ends move out to the nearest ticks. */
export function linearAxis([low, high], { round = true, isShare = false } = {}) {
  if (high - low <= 1e-12 * Math.abs(high)) {
    const room = Math.abs(high) / 50 || 1;
    [low, high] = isShare ? [Math.max(low - 0.02, 0), Math.min(high + 0.02, 1)] : [low - room, high + room];
  }
  const least = (high - low) / (TICKS + 1);
  const step = [1, 2, 5, 10]
    .map((factor) => factor * 10 ** Math.floor(Math.log10(least)))
    .find((size) => size >= least);
  const [down, up] = [(value) => Math.floor(value / step + 1e-9), (value) => Math.ceil(value / step - 1e-9)];
  if (round) [low, high] = [down(low) * step, up(high) * step];
  return {
    share: (value) => (value - low) / (high - low),
    ticks: sequence(up(low), down(high)).map((index) => index * step),
    write: (tick) => (isShare ? `${writeTick(100 * tick, 100 * step)}%` : writeTick(tick, step)),
  };
}

/** Ticks at powers of `base`. */
export function logAxis(range, base) {
  const [low, high] = range.map((value) => Math.log(value) / Math.log(base));
  const first = Math.floor(low + 1e-9);
  const last = Math.max(Math.ceil(high - 1e-9), first + 1);
  return {
    share: (value) => (Math.log(value) / Math.log(base) - first) / (last - first),
    ticks: thinned(sequence(first, last).reverse()).map((power) => base ** power),
    write: (tick) => writeTick(tick, tick),
  };
}
