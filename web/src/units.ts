// Quantities in words, as the terminal has them.

const KIB = 1024;
const MIB = KIB * KIB;
const GIB = KIB * MIB;

export function bytes(amount: number): string {
  if (amount < 0) return `−${bytes(-amount)}`;
  if (amount < KIB) return `${Math.round(amount)} B`;
  if (amount < MIB) return `${(amount / KIB).toFixed(0)} KiB`;
  if (amount < 1000 * MIB) return `${(amount / MIB).toFixed(amount < 10 * MIB ? 1 : 0)} MiB`;
  return `${(amount / GIB).toFixed(1)} GiB`;
}

/** For an axis, whose steps are powers of two. */
export function roundBytes(amount: number): string {
  const [unit, name] = amount >= GIB ? [GIB, "GiB"] : amount >= MIB ? [MIB, "MiB"] : [KIB, "KiB"];
  return amount === 0 ? "0" : `${Number((amount / unit).toFixed(2))} ${name}`;
}

export const count = (number: number): string => number.toLocaleString("en-US");
export const exactBytes = (amount: number): string => `${count(amount)} bytes`;

export function percent(part: number, whole: number): string {
  const share = (100 * part) / (whole || 1);
  return share > 0 && share < 1 ? "<1%" : `${Math.round(share)}%`;
}

export function duration(seconds: number): string {
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} minutes`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} hours` : `${Math.round(seconds / 86_400)} days`;
}

/** A time since the run began, precise enough to tell it from one that is `step` away. */
export function clock(seconds: number, step = seconds < 120 ? 0.01 : 1): string {
  const digits = step >= 1 ? 0 : step >= 0.1 ? 1 : 2;
  const time = Number(seconds.toFixed(digits));
  const parts = [
    [Math.floor(time / 3600), "h"],
    [Math.floor((time % 3600) / 60), "min"],
    [Number((time % 60).toFixed(digits)), "s"],
  ] as const;
  const shown = parts.filter(([amount]) => amount > 0).map((part) => part.join(" "));
  return shown.join(" ") || "0";
}

/** A snapshot has no clock: its events are spread over a hundred steps. */
export const progress = (step: number): string => `${Math.min(100, Number(step.toFixed(1)))}%`;
