// One node: how full it is, what runs on it, and draining it.

import { NOTHING_USED, usageByNode } from "../core/allocations.js";
import { path, put } from "../core/api.js";
import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { about } from "../core/sources.js";
import { byName, shortId } from "../core/words.js";
import { ago, badge, button, card, facts, heading, link, loaded, muted, pill, table } from "../parts/basics.js";
import { checkbox, confirm } from "../parts/dialogs.js";
import { fullness } from "../parts/meters.js";
import { timelineCard } from "../parts/timeline.js";
import { askWhy, explanation } from "../parts/why.js";
import { SIMULATED, nodeState } from "./nodes.js";

const DEADLINE_SECONDS = { "1 hour": 3600, "10 minutes": 600, "1 minute": 60, "No deadline": 0, "At once": -1 };

export function nodeView(scope, { id }) {
  const isOwn = about.record(id);
  const node = scope.query(path`node/${id}`, { staleOn: isOwn });
  const staleOn = (event) => isOwn(event) || event.Payload.Allocation?.NodeID === id;
  const why = askWhy(scope, { kind: "node", id, staleOn });
  const allocs = scope.allocations("allocations", {
    params: { namespace: "*", resources: true, filter: `NodeID == ${JSON.stringify(id)}` },
    includes: (alloc) => alloc.NodeID === id,
  });
  const timeline = timelineCard(allocs, { withinJob: false });

  const page = (value) => [
    heading({
      trail: [link(links.nodes, "Nodes")],
      title: value.Name,
      marks: [pill(nodeState(value)), SIMULATED in value.Attributes && badge("simulated")],
      actions: actions(value),
    }),
    nodeFacts(value),
    explanation(why, nodeState(value)),
    allocs.value && gauges(value, usageByNode(allocs.all).get(id) ?? NOTHING_USED),
    timeline(),
    eventsCard(value.Events ?? []),
    properties("Attributes", value.Attributes),
    properties("Metadata", value.Meta),
  ];

  return { title: `Node ${shortId(id)}`, describe: () => loaded(node, page) };
}

function nodeFacts(node) {
  const deadline = Date.parse(node.DrainStrategy?.ForceDeadline);
  return facts({
    ID: h("code", { title: node.ID }, shortId(node.ID)),
    Address: node.Address,
    Datacenter: node.Datacenter,
    Pool: node.NodePool,
    Class: node.NodeClass,
    Scheduling: node.SchedulingEligibility,
    "Drain deadline": deadline > 0 && ago(deadline),
    Drivers: Object.keys(node.Drivers).join(", "),
  });
}

function gauges(node, used) {
  const gauge = (label, resource) => h("div.card", h("h3", label), fullness(node, used, resource));
  return h("div.gauges", gauge("CPU", "cpu"), gauge("Memory", "memory"), gauge("Disk", "disk"));
}

function eventsCard(events) {
  const columns = {
    Time: (event) => muted(ago(Date.parse(event.Timestamp))),
    Subsystem: (event) => event.Subsystem,
    Description: (event) => h("span.wraps", event.Message),
  };
  return events.length > 0 && card("Events", null, h("div.events", table(columns, events.toReversed())));
}

function properties(title, values) {
  const names = Object.keys(values ?? {}).sort(byName);
  const columns = { Name: (name) => h("code", name), Value: (name) => h("span.wraps", values[name]) };
  return names.length > 0 && h("details.card", { key: title }, h("summary", title), table(columns, names));
}

function actions(node) {
  if (node.Drain) return button("Cancel drain", () => cancelDrain(node));
  const wanted = node.SchedulingEligibility === "eligible" ? "ineligible" : "eligible";
  return [button(`Make ${wanted}`, () => setEligibility(node, wanted)), button("Drain", () => drain(node), "risky")];
}

function setEligibility({ ID, Name }, wanted) {
  confirm({
    title: `Make ${Name} ${wanted}?`,
    text: wanted === "eligible" ? "It takes new work again." : "It takes no new work. What runs on it keeps running.",
    verb: `Make ${wanted}`,
    act: () => put(path`node/${ID}/eligibility`, { Eligibility: wanted }),
  });
}

function drain({ ID, Name }) {
  const options = Object.entries(DEADLINE_SECONDS).map(([label, seconds]) => h("option", { value: seconds }, label));
  confirm({
    title: `Drain ${Name}?`,
    text: "It takes no new work, and its allocations move to other nodes. What is left at the deadline is stopped.",
    fields: [
      h("label.field", "Deadline", h("select", { name: "seconds" }, options)),
      checkbox("keepSystemJobs", "Leave system jobs running"),
    ],
    verb: "Drain",
    kind: "danger",
    act({ seconds, keepSystemJobs }) {
      const DrainSpec = { Deadline: seconds * 1e9, IgnoreSystemJobs: Boolean(keepSystemJobs) };
      return put(path`node/${ID}/drain`, { DrainSpec });
    },
  });
}

function cancelDrain({ ID, Name }) {
  confirm({
    title: `Cancel the drain of ${Name}?`,
    text: "What has already moved stays where it is.",
    fields: checkbox("keepIneligible", "Keep it ineligible"),
    verb: "Cancel drain",
    act: ({ keepIneligible }) => put(path`node/${ID}/drain`, { DrainSpec: null, MarkEligible: !keepIneligible }),
  });
}
