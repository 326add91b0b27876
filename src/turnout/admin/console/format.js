// Numbers, sizes and times as text. A figure that is not known is a dash, and never a zero.

const UNKNOWN = "–";
const known = (format) => (value, ...more) => (value === null || value === undefined ? UNKNOWN : format(value, ...more));

export const count = known((value) => Math.round(value).toLocaleString("en"));
export const rate = known((value) => (value > 0 && value < 10 ? Math.max(0.1, value).toFixed(1) : count(value)));
export const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const plural = (value, noun) => `${count(value)} ${value === 1 ? noun : `${noun.replace(/y$/, "ie")}s`}`;

export const bytes = known((value) => {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
});

export const duration = known((seconds) => {
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([it]) => seconds >= 2 * it) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / length)} ${unit}`;
});

export const clockTime = (ms) => new Date(ms).toLocaleTimeString("en-GB");
export const dateTime = known((ms) => new Date(ms).toLocaleString("sv")); // That locale writes 2027-01-02 13:04:05.

// The broker's own reasons begin in lower case and have no full stop.
export const sentence = (text) => text.replace(/^[a-z]+\b(?![-:/.])/, (word) => word[0].toUpperCase() + word.slice(1)).replace(/[^.!?]$/, "$&.");
