// Asks for a reason. While nothing is typed, a digit picks one of the usual ones.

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
    text.onkeydown = (event) => {
      if (event.repeat && text.value.length < 1) event.preventDefault();
      if (text.value || !usual[event.key - 1]) return;
      event.preventDefault();
      event.stopPropagation();
      finish(usual[event.key - 1]);
    };
    dialog.querySelector("form").onsubmit = (event) => {
      event.preventDefault();
      if (text.value.trim()) finish(text.value);
    };
    dialog.oncancel = byId("ask-cancel").onclick = () => finish(null);
    dialog.showModal();
    text.focus();
  });
}
