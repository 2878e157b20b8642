// Entering and forgetting an ACL token.

import { call, token } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { feed } from "../core/feed.js";
import { go, links } from "../core/navigation.js";
import { ago, button, card, facts, heading, notice } from "../parts/basics.js";

export function tokenView(scope) {
  const own = token.get() ? scope.query("acl/token/self") : null;
  let refusal;

  async function onsubmit(event) {
    event.preventDefault();
    const secret = new FormData(event.target).get("secret").trim();
    try {
      await call("acl/token/self", { secret });
      use(secret, links.jobs);
    } catch (error) {
      refusal = error.message;
      redraw();
    }
  }

  const form = () =>
    h(
      "form.padded",
      { onsubmit },
      h("p.muted", "A cluster with ACLs needs a token. It is kept in this tab only, until the tab is closed."),
      h(
        "div.marked",
        h("input.grows", {
          type: "password",
          name: "secret",
          required: true,
          pattern: "[ -~]+", // what a header can carry
          autocomplete: "off",
          placeholder: "Secret ID",
          "aria-label": "Secret ID",
        }),
        h("button.button.primary", { type: "submit" }, "Use token"),
      ),
      refusal && notice("failed", refusal),
    );

  const describe = () =>
    h("div.narrow", heading({ title: "Token" }), own && currentToken(own), card("Enter a token", null, form()));
  return { title: "Token", describe };
}

function currentToken({ value, error }) {
  const expiry = Date.parse(value?.ExpirationTime);
  const details = value && {
    Name: value.Name,
    Type: value.Type,
    Policies: value.Policies?.join(", "),
    Roles: value.Roles?.map((role) => role.Name).join(", "),
    Expires: expiry > 0 ? ago(expiry) : "never",
  };
  const body = h("div.padded", details ? facts(details) : error && notice("failed", error.message));
  return card("In use", [h("span.grows"), button("Forget", () => use("", links.token))], body);
}

function use(secret, destination) {
  token.set(secret);
  feed.restart();
  go(destination);
}
