"use strict";

const REFRESH_MS = 3000;
const HOLD_MS = 2000;
const ACTION_BUTTONS = "form[method=post] button";
const LOG_MS = 1000;
const MAX_LOG_CHARACTERS = 2_000_000;
const main = document.querySelector("main");
const inUtc = () => localStorage.getItem("onward.zone") === "utc";
let paused = false;

// Times

function wallClock(date) {
  const shift = inUtc() ? 0 : date.getTimezoneOffset() * 60_000;
  return new Date(date - shift).toISOString().slice(0, 19);
}

function showTimes(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    time.textContent = wallClock(new Date(time.dateTime)).replace("T", " ") + (inUtc() ? " UTC" : "");
  }
}

// The picker knows no zones, so a hidden field beside it carries the time with one.
function addTimePicker(field) {
  const picker = field.previousElementSibling ?? document.createElement("input");
  Object.assign(picker, { type: "datetime-local", step: 1, value: field.value && wallClock(new Date(field.value)) });
  picker.oninput = () => (field.value = picker.value && new Date(picker.value + (inUtc() ? "Z" : "")).toISOString());
  field.type = "hidden";
  field.before(picker);
}

// Live updates. The page is changed in place, so focus, scrolling, ticks and typing all stay.

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // A closed drawer holds nothing of the reader's, and should open on the task as it is now.
  if (old.hasAttribute("data-keep") && (old.localName !== "details" || old.open)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const unused = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(keyOf(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) morph(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

// Rows that are ticked, or text that is selected, must not move or vanish under the reader.
const isBusy = () => main.querySelector("input[name=id]:checked") || !getSelection().isCollapsed;

async function refresh() {
  if (paused || isBusy()) return;
  const response = await fetch(location.href);
  if (response.redirected) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  showTimes(fresh);
  if (isBusy() || hasOutdatedQuestion(fresh)) return;
  const pointedAt = buttonUnderPointer();
  morphChildren(main, fresh);
  if ((buttonUnderPointer() ?? pointedAt) !== pointedAt) holdButtons();
}

// A question is never swapped for another under the reader. The page stops, and says that the task has changed.
function hasOutdatedQuestion(fresh) {
  const notice = main.querySelector("[data-seen]");
  if (!notice || notice.dataset.seen === fresh.querySelector("[data-seen]")?.dataset.seen) return false;
  notice.hidden = false;
  return true;
}

// A button that has just appeared under the pointer ignores clicks for a moment, since they were meant for another.
let pointer = [-1, -1];
let heldUntil = 0;
document.addEventListener("pointermove", (event) => (pointer = [event.clientX, event.clientY]));

function buttonUnderPointer() {
  const button = document.elementFromPoint(...pointer)?.closest(ACTION_BUTTONS);
  return button && JSON.stringify([button.value, ...[...button.form.querySelectorAll("[type=hidden]")].map((each) => each.value)]);
}

function holdButtons(selector = ACTION_BUTTONS) {
  const buttons = [...main.querySelectorAll(selector)].filter((button) => !button.hidden);
  const until = (heldUntil = performance.now() + HOLD_MS);
  for (const button of buttons) button.disabled = true;
  setTimeout(() => until === heldUntil && main.querySelectorAll(ACTION_BUTTONS).forEach((button) => (button.disabled = button.hidden)), HOLD_MS);
}

const followed = { cursor: null, attempt: null };

async function followLog() {
  const log = document.getElementById("log");
  if (!log || (paused && followed.cursor !== null)) return;
  const response = await fetch(log.dataset.log + (followed.cursor === null ? "" : `&cursor=${followed.cursor}`));
  const page = await response.json();
  const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
  if (page.cut) log.append("[earlier output is in the download]\n");
  for (const { attempt, text } of page.items) {
    if (followed.attempt !== null && attempt !== followed.attempt) log.append(`\n--- attempt ${attempt} ---\n`);
    followed.attempt = attempt;
    log.append(text);
  }
  followed.cursor = page.cursor;
  if (!page.items.length || !atEnd) return;
  let excess = log.textContent.length - MAX_LOG_CHARACTERS;
  while (excess > 0) excess -= log.removeChild(log.firstChild).length;
  log.scrollTop = log.scrollHeight;
}

async function repeat(work, interval, onOutcome = () => {}) {
  if (!document.hidden) await work().then(() => onOutcome(true), () => onOutcome(false));
  setTimeout(() => repeat(work, interval, onOutcome), interval);
}

// Controls

const switches = {
  theme: {
    label: () => (document.documentElement.dataset.theme === "dark" ? "Light" : "Dark"),
    flip() {
      const theme = this.label().toLowerCase();
      document.documentElement.dataset.theme = theme;
      localStorage.setItem("onward.theme", theme);
    },
  },
  zone: {
    label: () => (inUtc() ? "Local" : "UTC"),
    flip: () => localStorage.setItem("onward.zone", inUtc() ? "local" : "utc"),
  },
  live: { label: () => (paused ? "Resume" : "Pause"), flip: () => (paused = !paused) },
};

function applyPreferences() {
  for (const button of document.querySelectorAll("[data-switch]")) {
    button.textContent = switches[button.dataset.switch].label();
  }
  document.querySelectorAll("[data-time]").forEach(addTimePicker);
  showTimes(document);
}

// A form that has been typed in keeps the version, and the earlier values, that it was typed over.
document.addEventListener("input", ({ target }) => {
  if (target.form?.querySelector("[name=version][type=hidden], [name^=was_]")) target.form.toggleAttribute("data-keep", true);
});

// Closing a drawer abandons what was typed in it.
document.addEventListener("toggle", ({ target }) => {
  for (const form of target.open ? [] : target.querySelectorAll("form[data-keep]")) {
    form.reset();
    form.removeAttribute("data-keep");
  }
}, true);

document.addEventListener("click", (event) => {
  const { target } = event;
  // The second half of a double click may land on the next page's button, which nobody has read.
  if (event.detail > 1 && target.closest(ACTION_BUTTONS)) return event.preventDefault();
  if (target.matches("[data-back]")) history.back();
  if (target.matches("[data-select-all]")) {
    for (const box of main.querySelectorAll("input[name=id]")) box.checked = target.checked;
  }
  if (target.matches("[data-switch]")) {
    switches[target.dataset.switch].flip();
    applyPreferences();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    document.getElementById("find")?.focus();
  }
  if (event.key === "Escape") {
    const drawer = main.querySelector(".drawer[open]");
    drawer?.removeAttribute("open");
    drawer?.querySelector("summary").focus();
  }
});

// An address that is shared should hold only the filters that are set.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
}, true);

const address = new URL(location.href);
if (address.searchParams.has("notice")) {
  holdButtons("#decision button");
  address.searchParams.delete("notice");
  history.replaceState(null, "", address);
}
applyPreferences();
document.querySelector("[data-go-on]")?.click();
if (main.dataset.live) {
  setTimeout(() => repeat(refresh, REFRESH_MS, (ok) => (document.getElementById("stale").hidden = ok)), REFRESH_MS);
  repeat(followLog, LOG_MS);
}
