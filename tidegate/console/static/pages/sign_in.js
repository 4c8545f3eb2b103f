import { reporting } from "../actions.js";
import { get, post } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../words.js";

export function signIn() {
  async function onsubmit(event) {
    event.preventDefault();
    const form = event.target;
    try {
      await post("sign-in", { token: form.token.value.trim() });
      location.reload();
    } catch (error) {
      form.querySelector(".problem").textContent = `${sentence(error.message)}.`;
    }
  }
  return h("form.card.sign-in", { onsubmit },
    h("img", { src: "static/icon.svg", alt: "" }),
    h("h1", "Tidegate"),
    h("label", "The console's token", h("input", { name: "token", type: "password", autofocus: true, required: true })),
    h("p.problem", { role: "alert" }),
    h("button.primary", "Sign in"));
}

/** A console with no token has nothing to sign out of. */
export async function offerSignOut(button) {
  button.onclick = reporting(() => post("sign-out", {}).then(() => location.reload()));
  button.hidden = !(await get("session").catch(() => ({}))).can_sign_out;
}
