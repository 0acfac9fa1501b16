// What the page's actions have in common: one write for a double click, and a notice of how it went.
import { byId } from "./dom.js";
import { InputError } from "./numbers.js";

// A write can be over before the second click of a double click arrives.
const DOUBLE_CLICK_MILLIS = 600;

let noticeTimer;
export function notify(text, className = "") {
  Object.assign(byId("notice"), { textContent: text, className });
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (byId("notice").textContent = ""), className ? 10_000 : 4000);
}

export const attempt = (action) => action().catch((error) => notify(error.message, "error"));

// `write` gives the text of its notice. `refresh` follows a refusal too, which may mean that the page is behind.
export async function perform(button, write, refresh) {
  if (button.ariaDisabled) return;
  button.ariaDisabled = true;
  for (const field of button.form.elements) field.ariaInvalid = null;
  const rest = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MILLIS));
  try {
    const done = await write();
    notify(done);
    await refresh().catch((error) => notify(`${done} The page was not refreshed. ${error.message}`, "warning"));
    await rest;
  } catch (error) {
    notify(error.message, "error");
    if (error instanceof InputError) Object.assign(error.field, { ariaInvalid: true }).focus();
    else await Promise.allSettled([refresh(), rest]);
  }
  button.ariaDisabled = null;
}

// A field's `defaultValue` is what the shop last said, so one that differs from it holds an edit.
export const isEdited = (field) => field.value !== field.defaultValue;

export function fill(field, text) {
  const kept = isEdited(field) ? field.value : text;
  Object.assign(field, { defaultValue: text, value: kept });
}
