// The cluster's servers.

import { h } from "../core/dom.js";
import { heading, loaded, pill, table } from "../parts/basics.js";

const COLUMNS = {
  Server: (member) => h("b", member.Name),
  Status: (member) => pill(member.Status),
  Address: (member) => `${member.Addr}:${member.Tags.port}`,
  Region: (member) => member.Tags.region,
  Datacenter: (member) => member.Tags.dc,
  Version: (member) => member.Tags.build,
};

export function serversView(scope) {
  const members = scope.query("agent/members");
  const list = ({ Members }) => h("section.card", table(COLUMNS, Members));
  return { title: "Servers", describe: () => [heading({ title: "Servers" }), loaded(members, list)] };
}
