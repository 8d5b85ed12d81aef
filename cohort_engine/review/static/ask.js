// Asks for a reason. A lone digit stands for one of the usual ones.

import { byId, make } from "./dom.js";

// Resolves to the reason, or to null if the reviewer backs out.
export function askReason(title, usual = []) {
  const [dialog, text] = [byId("ask"), byId("ask-text")];
  return new Promise((resolve) => {
    const finish = (reason) => {
      resolve(reason);
      dialog.close();
      document.activeElement.blur();
    };
    byId("ask-title").textContent = title;
    const buttons = usual.map((reason, place) => make("button", { type: "button", onclick: () => finish(reason) }, make("kbd", {}, place + 1), ` ${reason}`));
    byId("ask-usual").replaceChildren(...buttons);
    text.value = "";
    text.placeholder = usual.length ? "A number, or your own words" : "";
    text.onkeydown = (event) => {
      if (event.repeat && !text.value) event.preventDefault(); // The key that opened this is still down.
    };
    text.oninput = () => buttons.forEach((button, place) => (button.ariaPressed = text.value.trim() === String(place + 1)));
    dialog.querySelector("form").onsubmit = (event) => {
      event.preventDefault();
      if (text.value.trim()) finish(usual[text.value - 1] ?? text.value);
    };
    dialog.oncancel = byId("ask-cancel").onclick = () => finish(null);
    dialog.showModal();
    text.focus();
  });
}
