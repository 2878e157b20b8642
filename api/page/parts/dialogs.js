// Modal dialogs. The browser traps the focus in them, closes them on Escape, and gives the focus back.

import { h, render } from "../core/dom.js";
import { button, notice } from "./basics.js";

function openDialog(title) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  return dialog;
}

export function inform(title, body) {
  const dialog = openDialog(title);
  render(dialog, h("h2", title), body, h("div.actions", button("Close", () => dialog.close())));
  dialog.showModal();
}

/** Calls `act` with the values of `fields` once the user agrees. A refusal is shown, and the dialog stays. */
export function confirm({ title, text, fields, verb, kind = "primary", act }) {
  const dialog = openDialog(title);

  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    draw({ isBusy: true });
    try {
      await act(values);
      dialog.close();
    } catch (error) {
      draw({ error });
    }
  }

  function draw({ isBusy, error }) {
    const actions = h(
      "div.actions",
      h("button.button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
      h("button.button", { type: "submit", class: kind, disabled: isBusy }, verb),
    );
    const refusal = error && notice("failed", error.message);
    render(dialog, h("form", { onsubmit }, h("h2", title), h("p", text), fields, refusal, actions));
  }

  draw({});
  dialog.showModal();
}

export function checkbox(name, label) {
  return h("label.field", h("input", { type: "checkbox", name }), label);
}
