// Light or dark: the system's choice, until the user makes one.

import { redraw } from "./dom.js";

const THEME_KEY = "yurt.theme";

export function otherTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  return (localStorage.getItem(THEME_KEY) ?? system) === "dark" ? "light" : "dark";
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

export function switchTheme() {
  localStorage.setItem(THEME_KEY, otherTheme());
  applyTheme();
  redraw();
}
