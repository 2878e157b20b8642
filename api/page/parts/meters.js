// Bars: how full a node is, and how a whole divides among states.

import { sum } from "../core/allocations.js";
import { h } from "../core/dom.js";
import { megabytes, megahertz, number } from "../core/words.js";
import { toneOf } from "./basics.js";

const NEARLY_FULL_PERCENT = 90;
const RESOURCES = {
  cpu: { label: "CPU", inWords: megahertz, of: (resources) => resources.Cpu.CpuShares },
  memory: { label: "Memory", inWords: megabytes, of: (resources) => resources.Memory.MemoryMB },
  disk: { label: "Disk", inWords: megabytes, of: (resources) => resources.Disk.DiskMB },
};

/** What allocations have claimed, out of what the node does not keep for itself. */
export function fullness(node, used, resource) {
  const { label, inWords, of } = RESOURCES[resource];
  const room = of(node.NodeResources) - of(node.ReservedResources);
  const percent = room > 0 ? Math.round((100 * used[resource]) / room) : 0;
  return h(
    "div.meter",
    { role: "meter", "aria-label": label, "aria-valuenow": percent, class: percent >= NEARLY_FULL_PERCENT && "full" },
    h("div.reading", h("b", `${percent}%`), h("span", `${inWords(used[resource])} of ${inWords(room)}`)),
    h("div.bar", h("i", { style: { width: `${Math.min(percent, 100)}%` } })),
  );
}

/** `counts` maps states to amounts. With a greater `total`, the rest of the bar stays empty. */
export function shares(counts, total = 0) {
  const present = Object.entries(counts).filter(([, amount]) => amount > 0);
  const whole = Math.max(total, sum(present, ([, amount]) => amount));
  const segment = ([state, amount]) =>
    h("i", { key: state, class: toneOf(state), style: { width: `${(100 * amount) / whole}%` } });
  const words = present.map(([state, amount]) => `${number(amount)} ${state}`).join(", ");
  return h("div.shares", h("div.bar", present.map(segment)), h("span", words || "none"));
}
