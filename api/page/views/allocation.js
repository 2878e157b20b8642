// One allocation: why it is as it is, what its tasks write, and what has happened to each.

import { digest, isSimulated, taskState } from "../core/allocations.js";
import { path } from "../core/api.js";
import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { about } from "../core/sources.js";
import { clock, count, megabytes, megahertz, moment, shortId } from "../core/words.js";
import { ago, badge, card, empty, facts, heading, idLink, link, loaded, pill, table } from "../parts/basics.js";
import { Log } from "../parts/log.js";
import { askWhy, explanation } from "../parts/why.js";

export function allocationView(scope, { id, task }) {
  const alloc = scope.query(path`allocation/${id}`, { staleOn: about.record(id) });
  const log = scope.add(new Log(alloc, task, scope.signal));
  let why;

  function page(value) {
    const { JobID, Namespace: namespace } = value;
    why ??= askWhy(scope, { kind: "allocation", id, namespace, staleOn: about.job(JobID, namespace) });
    const summary = digest(value);
    const { Tasks } = value.Job.TaskGroups.find((group) => group.Name === value.TaskGroup);
    return [
      heading({
        trail: [link(links.jobs, "Jobs"), link(links.job(JobID, namespace), JobID)],
        title: value.Name,
        marks: [pill(summary.state), summary.isCanary && badge("canary"), summary.isSimulated && badge("simulated")],
      }),
      allocationFacts(value, summary),
      explanation(why, summary.state),
      log.describe(),
      Tasks.map((each) => taskCard(each, value.TaskStates?.[each.Name])),
    ];
  }

  return { title: `Allocation ${shortId(id)}`, describe: () => loaded(alloc, page) };
}

function allocationFacts(alloc, { cpu, memory, created }) {
  const other = (id) => id && idLink(links.allocation(id), id);
  const healthy = alloc.DeploymentStatus?.Healthy;
  const ports = alloc.AllocatedResources.Shared.Ports ?? [];
  return facts({
    ID: h("code", { title: alloc.ID }, shortId(alloc.ID)),
    Node: link(links.node(alloc.NodeID), alloc.NodeName),
    Version: alloc.JobVersion,
    Desired: alloc.DesiredStatus,
    Client: alloc.ClientStatus,
    Health: typeof healthy === "boolean" && (healthy ? "healthy" : "unhealthy"),
    Size: `${megahertz(cpu)}, ${megabytes(memory)}`,
    Ports: ports.map((port) => `${port.Label} ${port.HostIP}:${port.Value}`).join(", "),
    Placed: ago(created),
    Evaluation: alloc.EvalID && idLink(links.evaluation(alloc.EvalID), alloc.EvalID),
    Replaces: other(alloc.PreviousAllocation),
    "Replaced by": other(alloc.NextAllocation),
  });
}

function taskCard(task, state) {
  const { Lifecycle: hook } = task;
  const restarts = state?.Restarts && count(state.Restarts, "restart");
  const notes = [task.Driver, hook?.Hook, hook?.Sidecar && "sidecar", restarts];
  const tools = [
    pill(state ? taskState(state) : "pending"),
    state && isSimulated(state) && badge("simulated"),
    h("span.muted.grows", notes.filter(Boolean).join(" · ")),
  ];
  const columns = {
    Time: ({ Time }) => h("time.muted", { title: moment(Time / 1e6) }, clock(Time / 1e6)),
    Event: (event) => h("span", { class: (event.FailsTask || event.ExitCode) && "alarming" }, event.Type),
    Description: (event) => h("span.wraps", event.DisplayMessage),
  };
  const events = state?.Events?.toReversed() ?? [];
  const body = events.length ? h("div.events", table(columns, events)) : empty("Nothing has happened yet.");
  return card(`Task ${task.Name}`, tools, body);
}
