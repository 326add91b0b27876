// A line plot of a topic's samples. Lines differ in their dashes as well as their colour, and break where no sample is.

import { h, svg } from "./dom.js";
import { clockTime, compact } from "./format.js";

const HEIGHT = 100;
const SHORT_SPANS_S = [180, 360]; // For a topic that has not been loaded for long.

// Half of the result is a round number too, for the middle line.
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(2, value)));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= Math.max(2, value));
}

// Each line is { label, field }. The plot ends at `endAt`. There must be a sample.
export function plot({ title, lines, format, history, endAt }) {
  const { samples, intervalSeconds } = history;
  const spanSeconds = SHORT_SPANS_S.find((span) => endAt - samples[0].at <= span * 1000) ?? history.spanSeconds;
  const peak = (field) => Math.max(0, ...samples.map((sample) => sample[field]));
  const top = roundedUp(Math.max(...lines.map(({ field }) => peak(field))));
  const x = (sample) => Math.max(0, spanSeconds - (endAt - sample.at) / 1000);
  const path = (field) =>
    samples.map((sample, at) => {
      const point = `${x(sample).toFixed(1)} ${(HEIGHT - (HEIGHT * sample[field]) / top).toFixed(1)}`;
      return at && sample.at - samples[at - 1].at <= intervalSeconds * 1000 ? `L${point}` : `M${point}h0`;
    });
  const values = (sample) => lines.map(({ label, field }) => `${label} ${format(sample[field])}`).join(", ");
  const peaks = lines.map(({ label, field }) => `${label} peaked at ${format(peak(field))}`).join(", ");
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${spanSeconds} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}: ${peaks}` },
    svg("path", { class: "grid", d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${spanSeconds}`).join("") }),
    lines.map(({ field }, at) => svg("path", { class: `line line-${at}`, d: path(field).join("") })),
    samples.map((sample) => {
      const place = { x: x(sample) - intervalSeconds / 2, width: intervalSeconds, height: HEIGHT };
      return svg("rect", { "data-key": sample.at, ...place }, svg("title", {}, `${clockTime(sample.at)}: ${values(sample)}`));
    }),
  );
  const key = ({ label, field }, at) =>
    h("span", {}, svg("svg", { viewBox: "0 0 24 6", "aria-hidden": "true" }, svg("path", { class: `line line-${at}`, d: "M1 3H23" })), `${label}, peak ${format(peak(field))}`);
  const labels = (kind, texts) => h("div", { class: kind, "aria-hidden": "true" }, texts.map((text) => h("span", {}, text)));
  return h(
    "figure",
    { class: "plot", "data-key": title },
    h("figcaption", {}, h("strong", {}, title), lines.map(key)),
    labels("y-axis", [top, top / 2, 0].map(compact)),
    drawing,
    labels("x-axis", [1, 2 / 3, 1 / 3].map((part) => `${Math.round((spanSeconds * part) / 60)} min ago`).concat("now")),
  );
}
