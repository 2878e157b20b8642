// Follows what a task writes.

import { path, pieces, request } from "../core/api.js";
import { h, redraw, redrawSoon } from "../core/dom.js";
import { card, muted } from "./basics.js";

const TAIL_BYTES = 64 * 1024;
const KEPT_CHARACTERS = 256 * 1024;
const PIECE_CHARACTERS = 4096;
const RETRY_MS = 5000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

export class Log {
  #task;
  #stream = "stdout";
  #reading;
  #pieces = [];
  #state = "";
  #error;

  /** `alloc` is the query for the allocation. */
  constructor(alloc, task, signal) {
    Object.assign(this, { alloc, signal });
    this.#task = task;
    document.addEventListener("visibilitychange", () => this.resync(), { signal }); // a hidden tab holds no connection
  }

  /** After a break, the tail is read anew. */
  resync() {
    this.#reading?.stop.abort();
    this.#reading = undefined;
    redraw();
  }

  receive() {}

  describe() {
    const { ID, TaskStates } = this.alloc.value;
    const tasks = Object.keys(TaskStates ?? {}).sort();
    const task = tasks.includes(this.#task) ? this.#task : tasks[0];
    const startedAt = Date.parse(TaskStates?.[task]?.StartedAt);
    if (startedAt > 0) this.#ensureReading(ID, task, startedAt);
    else this.#stopReading();
    const tools = [
      h("span.muted.grows", this.#state),
      tasks.length > 1 && choices("Task", tasks, task, (name) => (this.#task = name)),
      choices("Stream", ["stdout", "stderr"], this.#stream, (name) => (this.#stream = name)),
    ];
    const text = this.#pieces.map((piece) => h("span", { key: piece.key }, piece.text));
    const blank = startedAt > 0 ? `Nothing on ${this.#stream}.` : "The task has not started.";
    const props = { tabindex: 0, role: "log", "aria-live": "off", "aria-label": `${this.#stream} of the task` };
    return card("Logs", tools, h("div.log", props, h("pre", text.length ? text : muted(this.#error ?? blank))));
  }

  #ensureReading(allocId, task, startedAt) {
    const subject = `${task} ${this.#stream} ${startedAt}`;
    if (this.#reading?.subject === subject || document.hidden) return;
    this.#stopReading();
    this.#reading = { subject, stop: new AbortController() };
    this.#read(allocId, task, AbortSignal.any([this.signal, this.#reading.stop.signal]));
  }

  #stopReading() {
    this.#reading?.stop.abort();
    this.#reading = this.#error = undefined;
    this.#pieces = [];
    this.#state = "";
  }

  async #read(allocId, task, signal) {
    const params = { task, type: this.#stream, follow: true, plain: true, origin: "end", offset: TAIL_BYTES };
    try {
      const response = await request(path`client/fs/logs/${allocId}`, { params, signal });
      this.#state = "Following";
      redraw();
      for await (const text of pieces(response)) this.#append(text.replace(TERMINAL_CODES, ""));
      this.#state = "Ended";
    } catch (error) {
      if (signal.aborted) return;
      this.#state = error.status ? "" : "Cut off";
      this.#error = error.message;
      if (!error.isRefusal) setTimeout(() => signal.aborted || this.resync(), RETRY_MS);
    }
    redraw();
  }

  /** Full pieces never change, so a selection in them stays. */
  #append(text) {
    const last = this.#pieces.at(-1);
    if (last?.text.length < PIECE_CHARACTERS) last.text += text;
    else this.#pieces.push({ key: (last?.key ?? 0) + 1, text: text.slice(-KEPT_CHARACTERS) });
    let kept = 0;
    const tooOld = this.#pieces.findLastIndex((piece) => (kept += piece.text.length) > KEPT_CHARACTERS);
    this.#pieces.splice(0, Math.max(tooOld, 0));
    redrawSoon();
  }
}

function choices(label, names, chosen, choose) {
  const choice = (name) => {
    const onclick = () => {
      choose(name);
      redraw();
    };
    return h("button", { key: name, "aria-pressed": name === chosen, onclick }, name);
  };
  return h("div.choices", { key: label, role: "group", "aria-label": label }, names.map(choice));
}
