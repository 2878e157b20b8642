// Why some of a job's allocations would find no node.

import { h } from "../core/dom.js";
import { count } from "../core/words.js";
import { notice } from "./basics.js";

export function placementFailures(metricsByGroup) {
  return Object.entries(metricsByGroup ?? {}).map(([group, metrics]) =>
    notice(
      "blocked",
      h("b", `No node for ${count(metrics.CoalescedFailures + 1, "allocation")} of group "${group}"`),
      h("ul", reasons(metrics).map((reason) => h("li", reason))),
    ),
  );
}

function reasons({ NodesEvaluated, ConstraintFiltered, DimensionExhausted }) {
  if (!NodesEvaluated) return ["No node is ready in the job's datacenters and node pool."];
  const each = (counts, say) => Object.entries(counts ?? {}).map(([what, nodes]) => say(what, count(nodes, "node")));
  return [
    ...each(ConstraintFiltered, (rule, nodes) => `"${rule}" ruled out ${nodes}.`),
    ...each(DimensionExhausted, (what, nodes) => `"${what}" is exhausted on ${nodes}.`),
  ];
}
