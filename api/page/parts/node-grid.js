// A system or sysbatch job's outcome on each node, from its explanation.

import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { byName } from "../core/words.js";
import { card, empty, prose, toneOf } from "./basics.js";
import { Filters } from "./filters.js";

const PAGE_SIZE = 1000;
const MOST_TILES = 48; // beyond this, each node is only a square

const stateOf = (cell) => cell.Outcome;

/** Returns a function that describes the card. */
export function nodeGridCard(why) {
  const filters = new Filters(PAGE_SIZE, "nodes-");
  return () => {
    const cells = (why.value?.Nodes ?? []).toSorted((a, b) => byName(a.NodeName, b.NodeName));
    if (!cells.length) return null;
    const chosen = filters.apply(cells, stateOf, (cell) => cell.NodeName);
    const namesGroups = cells.some((cell) => cell.Group !== cells[0].Group);
    const describe = chosen.length > MOST_TILES ? square : tile;
    const grid = h("div.node-grid", filters.page(chosen).map((cell) => describe(cell, namesGroups)));
    const body = chosen.length ? grid : empty("No node matches.");
    return card("Nodes", filters.chips(cells, stateOf), body, filters.more(chosen.length));
  };
}

function cellProps({ NodeID, Group, AllocID, Outcome }) {
  const href = AllocID ? links.allocation(AllocID) : links.node(NodeID);
  return { key: `${NodeID} ${Group}`, class: toneOf(Outcome), href };
}

function tile(cell, namesGroups) {
  return h(
    "a.tile",
    cellProps(cell),
    h("div", h("b.clipped", cell.NodeName, namesGroups && ` · ${cell.Group}`), h("span", cell.Outcome)),
    cell.Reason && h("p", prose(cell.Reason)),
  );
}

function square(cell, namesGroups) {
  const title = [cell.NodeName, namesGroups && cell.Group, cell.Outcome, cell.Reason].filter(Boolean).join(" · ");
  return h("a.square", { ...cellProps(cell), title, "aria-label": title });
}
