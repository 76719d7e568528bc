// Colours of data, as [red, green, blue]. They read on both the light and the dark theme.

export const PALETTE = [
  [59, 117, 224],
  [232, 134, 30],
  [32, 163, 124],
  [208, 79, 140],
  [139, 104, 214],
  [46, 176, 212],
  [176, 160, 32],
  [214, 69, 60],
  [150, 108, 76],
  [124, 135, 150],
];
export const RAMP = [PALETTE[0], [176, 180, 188], PALETTE[1]];

export const css = (colour) => `rgb(${colour.join(" ")})`;
/** Grey for a label that the model lacks, whose index is -1. */
export const classColour = (index) => css(PALETTE[index] ?? RAMP[1]);

/** From low at 0 to high at 1. */
export function rampColour(share) {
  const place = Math.min(Math.max(share, 0), 1) * (RAMP.length - 1);
  const step = Math.min(Math.floor(place), RAMP.length - 2);
  return RAMP[step].map((from, channel) => Math.round(from + (place - step) * (RAMP[step + 1][channel] - from)));
}
