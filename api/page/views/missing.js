// For an address that leads nowhere.

import { links } from "../core/navigation.js";
import { link, problem } from "../parts/basics.js";

export function missingView() {
  const describe = () => problem("There is no such page", "Start from ", link(links.jobs, "the jobs"), ".");
  return { title: "No such page", describe };
}
