// Evaluations as rows, newest first.

import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { ago, badge, empty, idLink, muted, pill, table } from "./basics.js";

export const evaluationState = (evaluation) => evaluation.Status;

export function evaluationTable(evaluations, filters, { withinJob }) {
  const textOf = (each) => `${each.ID} ${each.JobID} ${each.Namespace} ${each.TriggeredBy}`;
  const chosen = filters.apply(evaluations, evaluationState, textOf).sort((a, b) => b.CreateIndex - a.CreateIndex);
  if (!chosen.length) return empty(evaluations.length ? "No evaluation matches." : "There are no evaluations.");
  const jobCell = ({ JobID, Namespace }) => h("a.plain.clipped", { href: links.job(JobID, Namespace) }, JobID);
  const columns = {
    ID: (each) => idLink(links.evaluation(each.ID), each.ID),
    ...(!withinJob && { Job: jobCell }),
    Status: (each) => h("div.marked", pill(each.Status), each.FailedTGAllocs && badge("not all placed")),
    "Triggered by": (each) => each.TriggeredBy,
    Priority: (each) => muted(each.Priority),
    Created: (each) => muted(ago(each.CreateTime / 1e6)),
  };
  return [table(columns, filters.page(chosen)), filters.more(chosen.length)];
}
