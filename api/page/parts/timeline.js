// Allocations as rows, each with a bar from when it was placed until it ended.

import { h } from "../core/dom.js";
import { links } from "../core/navigation.js";
import { clock, count, day, duration } from "../core/words.js";
import { badge, card, empty, idLink, loaded, muted, pill, toneOf } from "./basics.js";
import { Filters } from "./filters.js";

const PAGE_SIZE = 50;
const MOST_TICKS = 5;
const DAY_MS = 86_400_000;
const STEPS_MS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200].map((step) => step * 1000);

const stateOf = (alloc) => alloc.state;
const textOf = (alloc) => `${alloc.id} ${alloc.name} ${alloc.nodeName} v${alloc.version}`;

/** Returns a function that describes the card. Among one job's allocations, the job's name goes without saying. */
export function timelineCard(source, { withinJob }) {
  const filters = new Filters(PAGE_SIZE);

  function body() {
    const chosen = filters.apply(source.all, stateOf, textOf);
    if (!chosen.length) return empty(filters.isActive ? "No allocation matches." : "There are no allocations.");
    return [timeline(filters.page(chosen), withinJob), filters.more(chosen.length)];
  }

  return () => {
    const tools = [filters.chips(source.all, stateOf), filters.box("Filter allocations")];
    return card("Allocations", (source.all.length > 0 || filters.isActive) && tools, loaded(source, body));
  };
}

function timeline(allocs, withinJob) {
  const scale = scaleFor(allocs, Date.now());
  const label = (time) => h("span.tick", { style: { left: scale.at(time) } }, scale.inWords(time));
  const titles = ["ID", "Name", withinJob && "Node", "Status"].filter(Boolean);
  const head = h(
    "tr",
    titles.map((title) => h("th", { scope: "col" }, title)),
    h("th.span", { scope: "col", "aria-label": "Timeline" }, h("div.axis", scale.ticks.map(label))),
    h("th.amount", { scope: "col" }, "Ran for"),
  );
  const rows = allocs.map((alloc) => row(alloc, scale, withinJob));
  return h("div.scrolls", h("table.timeline", { style: scale.grid }, h("thead", head), h("tbody", rows)));
}

function scaleFor(allocs, now) {
  const end = Math.max(...allocs.map((alloc) => Math.max(alloc.ended ?? now, alloc.created)));
  const start = Math.min(...allocs.map((alloc) => alloc.created), end - 1000);
  const span = end - start;
  const step = STEPS_MS.find((each) => span / each <= MOST_TICKS) ?? Math.ceil(span / MOST_TICKS / DAY_MS) * DAY_MS;
  const zone = new Date(start).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let time = Math.ceil((start - zone) / step) * step + zone; time <= end; time += step) ticks.push(time);
  const share = (ms) => `${((100 * Math.max(ms, 0)) / span).toFixed(2)}%`;
  const at = (time) => share(time - start);
  const grid = { "--first-tick": at(ticks[0] ?? end), "--tick-step": share(step) };
  return { end, ticks, share, at, grid, inWords: step < DAY_MS ? clock : day };
}

function row(alloc, scale, withinJob) {
  const { id, created, started, state } = alloc;
  const end = alloc.ended ?? scale.end;
  const bar = (selector, from, to) => h(selector, { style: { left: scale.at(from), width: scale.share(to - from) } });
  const moments = Object.entries({ Placed: created, started, ended: alloc.ended }).filter(([, time]) => time);
  const title = moments.map(([what, time]) => `${what} at ${clock(time)}`).join(", ");
  return h(
    "tr",
    { key: id },
    h("td", idLink(links.allocation(id), id)),
    h(
      "td",
      h(
        "div.marked",
        h("span.clipped", { title: alloc.name }, withinJob ? `${alloc.group}[${alloc.rank}]` : alloc.name),
        muted(`v${alloc.version}`),
        alloc.isCanary && badge("canary"),
        alloc.isSimulated && badge("simulated"),
      ),
    ),
    withinJob && h("td", h("a.plain.clipped", { href: links.node(alloc.nodeId) }, alloc.nodeName)),
    h("td", h("div.marked", pill(state), alloc.restarts > 0 && muted(count(alloc.restarts, "restart")))),
    h(
      "td.span",
      h(
        "div.lane",
        { class: toneOf(state), title, role: "img", "aria-label": title },
        bar("i.waited", created, started ?? end),
        started && bar("i.ran", started, end),
      ),
    ),
    h("td.amount", started ? duration(end - started) : "–"),
  );
}
