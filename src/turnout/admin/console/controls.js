// What typing and clicking do. The listeners sit on the document, so a redraw has none to move.
// A control with `data-param` edits that parameter of the address, and a button names its `data-action`.

import { changed, currentAddress } from "./address.js";
import { signIn, signOut } from "./login.js";

const TYPING_REST_MS = 200;
const TOAST_MS = 2000;

function toast(text) {
  const node = document.getElementById("toast");
  node.textContent = text;
  setTimeout(() => node.replaceChildren(), TOAST_MS);
}

// The Clipboard API exists only over HTTPS and on localhost, and a broker is often reached by neither.
function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  toast(document.execCommand("copy") ? "Copied the command." : "The command is selected. Copy it with the keyboard.");
}

function addressWith(control) {
  const value = control.type === "checkbox" ? control.checked && "true" : control.value;
  return changed(currentAddress(), { [control.dataset.param]: value, page: "" });
}

export function showAddressInControls({ query }) {
  for (const control of document.querySelectorAll("[data-param]")) {
    const value = query[control.dataset.param] ?? "";
    if (control.type === "checkbox") control.checked = value === "true";
    else control.value = value;
  }
}

export function listenToControls({ onAddress, onLogin }) {
  const actions = {
    copy,
    skip: () => document.getElementById("main").focus(),
    refresh: onAddress,
    "sign-out": () => (signOut(), onLogin()),
  };
  let typing = 0;
  document.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-action]");
    if (button) actions[button.dataset.action](button);
  });
  document.addEventListener("input", ({ target }) => {
    if (!target.dataset.param) return;
    if (target.type !== "search") return location.assign(addressWith(target));
    history.replaceState(history.state, "", addressWith(target)); // Back does not go through each letter.
    clearTimeout(typing);
    typing = setTimeout(onAddress, TYPING_REST_MS);
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    signIn(event.target);
    onLogin();
  });
}
