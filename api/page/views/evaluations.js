// The latest evaluations, and what came of one.

import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { about } from "../core/sources.js";
import { number, shortId } from "../core/words.js";
import { ago, facts, heading, idLink, link, loaded, muted, pill } from "../parts/basics.js";
import { evaluationState, evaluationTable } from "../parts/evaluation-table.js";
import { Filters } from "../parts/filters.js";
import { timelineCard } from "../parts/timeline.js";
import { askWhy, explanation } from "../parts/why.js";

const MOST_LISTED = 1000;

export function evaluationsView(scope) {
  const params = { namespace: "*", reverse: true, per_page: MOST_LISTED };
  const latest = scope.query("evaluations", { params, staleOn: about.topics("Evaluation") });
  const filters = new Filters(50);

  const list = (all) =>
    h(
      "section.card",
      h("header", filters.chips(all, evaluationState), filters.box("Filter evaluations")),
      evaluationTable(all, filters, { withinJob: false }),
    );

  const title = "Evaluations";
  const marks = () => latest.hasMore && muted(`the latest ${number(MOST_LISTED)}`);
  return { title, describe: () => [heading({ title, marks: marks() }), loaded(latest, list)] };
}

export function evaluationView(scope, { id }) {
  const evaluation = scope.query(path`evaluation/${id}`, { staleOn: about.record(id) });
  const allocs = scope.allocations(path`evaluation/${id}/allocations`, { includes: (alloc) => alloc.EvalID === id });
  const timeline = timelineCard(allocs, { withinJob: true });
  const title = `Evaluation ${shortId(id)}`;
  let why;

  function page(value) {
    const { JobID, Namespace: namespace, Status } = value;
    why ??= askWhy(scope, { kind: "evaluation", id, namespace, staleOn: about.job(JobID, namespace) });
    return [
      heading({ trail: [link(links.evaluations, "Evaluations")], title, marks: pill(Status) }),
      evaluationFacts(value),
      explanation(why, Status),
      timeline(),
    ];
  }

  return { title, describe: () => loaded(evaluation, page) };
}

function evaluationFacts(evaluation) {
  const other = (id) => id && idLink(links.evaluation(id), id);
  const due = Date.parse(evaluation.WaitUntil);
  return facts({
    Job: link(links.job(evaluation.JobID, evaluation.Namespace), evaluation.JobID),
    "Triggered by": evaluation.TriggeredBy,
    Node: evaluation.NodeID && idLink(links.node(evaluation.NodeID), evaluation.NodeID),
    Priority: evaluation.Priority,
    Created: ago(evaluation.CreateTime / 1e6),
    Due: due > 0 && ago(due),
    Previous: other(evaluation.PreviousEval),
    Next: other(evaluation.NextEval),
    Blocked: other(evaluation.BlockedEval),
  });
}
