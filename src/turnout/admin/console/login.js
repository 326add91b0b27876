// The caller's credentials, and the form that asks for them. They last until the browser's tab is closed.

import { h } from "./dom.js";
import { notice } from "./widgets.js";

const KEY = "turnout.authorization";

export const isSignedIn = () => sessionStorage.getItem(KEY) !== null;
export const authorization = () => (isSignedIn() ? { Authorization: sessionStorage.getItem(KEY) } : {});
export const signOut = () => sessionStorage.removeItem(KEY);

export function signIn(form) {
  const { token, user, password } = Object.fromEntries(new FormData(form));
  const base64 = (text) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));
  // A token has only printable ASCII, and a header could not carry anything else.
  const bearer = () => `Bearer ${token.trim().replace(/^(Bearer |token:)/, "").replace(/\s/g, "").replace(/[^!-~]/g, "?")}`;
  sessionStorage.setItem(KEY, token === undefined ? `Basic ${base64(`${user}:${password}`)}` : bearer());
}

const field = (label, attributes) => h("label", { class: "field" }, label, h("input", { required: true, ...attributes }));

export function loginForm({ challenge, message }) {
  const form = (name, ...fields) => h("form", { "data-key": name }, fields, h("button", { class: "primary" }, `Sign in with ${name}`));
  const forms = [
    challenge.includes("Bearer") && form("a token", field("Token", { name: "token", type: "password", autocomplete: "off" })),
    challenge.includes("Basic") &&
      form(
        "a password",
        field("User", { name: "user", autocomplete: "username", autocapitalize: "none" }),
        field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
      ),
  ].filter(Boolean);
  return h(
    "section",
    { class: "card login" },
    h("h1", {}, "Sign in"),
    h("p", { class: "faint" }, "A superuser sees the whole cluster, and a tenant's admin sees that tenant."),
    (isSignedIn() || !forms.length) && notice("critical", message),
    forms.length ? forms : h("p", {}, "This broker takes neither tokens nor passwords. Add your client certificate to the browser, and reload."),
  );
}
