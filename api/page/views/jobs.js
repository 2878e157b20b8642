// Every job that the token may list.

import { h, redraw } from "../core/dom.js";
import { address, links } from "../core/navigation.js";
import { about } from "../core/sources.js";
import { heading, link, loaded, problem } from "../parts/basics.js";
import { Filters } from "../parts/filters.js";
import { jobState, jobTree } from "../parts/job-table.js";

export function jobsView(scope) {
  // Summaries make no events of their own. They change with allocations and evaluations.
  const staleOn = about.topics("Job", "Allocation", "Evaluation");
  const jobs = scope.query("jobs", { params: { namespace: "*" }, staleOn });
  const filters = new Filters(100);

  function list(all) {
    if (!all.length) return problem("No jobs yet", link(links.run, "Run one"), " from a job file.");
    const namespace = address.get("namespace").replace("*", "");
    const here = all.filter((job) => !namespace || job.Namespace === namespace);
    const tools = [filters.chips(here, jobState), namespacePicker(all, namespace), filters.box("Filter jobs")];
    return h("section.card", h("header", tools), jobTree(here, filters));
  }

  return { title: "Jobs", describe: () => [heading({ title: "Jobs" }), loaded(jobs, list)] };
}

function namespacePicker(jobs, chosen) {
  const names = [...new Set([chosen, ...jobs.map((job) => job.Namespace)])].filter(Boolean).sort();
  if (names.length < 2 && !chosen) return null;
  const onchange = ({ target }) => {
    address.set("namespace", target.value);
    redraw();
  };
  const options = ["", ...names].map((name) => h("option", { key: name, value: name }, name || "All namespaces"));
  return h("select", { "aria-label": "Namespace", value: chosen, onchange }, options);
}
