"use strict";

// The cookie has the token from here on, so keep it out of bookmarks and copied addresses.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

// Parts of a tree come from the server as HTML, in which its templates have escaped stored text.
async function load(source) {
  const response = await fetch(source).catch(() => null);
  const template = document.createElement("template");
  template.innerHTML = (await response?.text()) ?? "";
  const problem = template.content.querySelector("#problem")?.textContent;
  return response?.ok ? template.content : problem ?? "This could not be loaded. Load the page again.";
}

async function fill(element, place) {
  const source = element.dataset.source;
  delete element.dataset.source;
  place(await load(source));
}

// Finding a message's other versions may read the thread's whole history, so the page does not wait.
const branches = document.querySelector("#branches");

async function showBranches() {
  const nodes = await load(branches.dataset.source);
  for (const old of document.querySelectorAll(".versions")) old.remove();
  branches.replaceChildren(nodes);
  for (const versions of branches.querySelectorAll(".versions")) {
    versions.remove();
    document.querySelector(`#m${versions.dataset.number} > header`)?.append(versions);
  }
  branches.ariaBusy = false;
}

const firstBranches = branches && showBranches();

document.addEventListener("toggle", ({ target }) => {
  if (target.open && target.dataset.source) {
    fill(target, (nodes) => target.querySelector("ul").append(nodes));
  }
}, true);

document.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-source]")) {
    fill(target, (nodes) => target.parentElement.replaceWith(nodes));
  }
});

// Back may restore what was typed into a form, which would describe another page than this.
addEventListener("pageshow", () => {
  for (const form of document.forms) form.reset();
});

document.addEventListener("keydown", (event) => {
  if (event.target.closest("form, .choices, .scroll")) return;
  if (event.altKey || event.ctrlKey || event.metaKey || (event.shiftKey && event.key !== "/")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[type=search]")?.focus();
  }
  const rel = { ArrowLeft: "prev", ArrowRight: "next" }[event.key];
  if (rel) document.querySelector(`a[rel=${rel}]`)?.click();
});

const step = document.querySelector("[aria-current=step]");
if (step) {
  const list = step.closest("ol");
  list.scrollTop = step.offsetTop - list.clientHeight / 2;
}

// A match may be far down in a long result, which scrolls by itself.
addEventListener("load", () => document.querySelector("#at mark")?.scrollIntoView({ block: "center" }));

// Following a thread: its run's events as they come, and the page's parts as the thread changes.
const live = document.querySelector("#live");
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 40;

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

// Without what time and the reader change, so that a part which is the same keeps its state.
function essence(element) {
  const copy = element.cloneNode(true);
  for (const time of copy.querySelectorAll("time")) time.textContent = "";
  for (const versions of copy.querySelectorAll(".versions")) versions.remove();
  for (const fold of [copy, ...copy.querySelectorAll("details")]) fold.removeAttribute("open");
  return copy.outerHTML;
}

async function refresh() {
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  // The last page may have become another.
  branches.dataset.source = page.getElementById("branches").dataset.source;
  for (const region of document.querySelectorAll("[data-refresh]")) {
    const [shown, fresh] = [region, page.getElementById(region.id)].map((each) => [...each.children]);
    fresh.forEach((part, at) => {
      if (!shown[at]) region.append(part);
      else if (essence(part) !== essence(shown[at])) shown[at].replaceWith(part);
    });
    for (const part of shown.slice(fresh.length)) part.remove();
  }
}

function showEvents(events) {
  const output = live.querySelector("pre");
  const follows = isAtEnd(output);
  for (const { kind, text, is_piece: isPiece } of events) {
    if (kind === "start") output.replaceChildren();
    const isMidLine = output.lastChild?.data.endsWith("\n") === false;
    if (kind !== "data") live.querySelector("h2 span").textContent = text;
    else if (text) output.append((isMidLine && !isPiece ? "\n" : "") + text);
    live.hidden = false;
  }
  if (follows) output.scrollTop = output.scrollHeight;
}

async function follow() {
  let after = "";
  let isBehind = false;
  for (;;) {
    let wait = 1;
    try {
      if (!document.hidden) {
        const news = await (await get(`${live.dataset.source}&after=${encodeURIComponent(after)}`)).json();
        const root = document.documentElement;
        const follows = root.scrollTop > 0 && isAtEnd(root);
        showEvents(news.events);
        after = news.after;
        const hasChanged = news.version !== live.dataset.version;
        if (hasChanged) await refresh();
        // Once the thread is quiet, and not at each step of a run.
        else if (isBehind && !after) await firstBranches.then(showBranches);
        isBehind = hasChanged || (isBehind && Boolean(after));
        live.dataset.version = news.version;
        if (follows) root.scrollTop = root.scrollHeight;
        if (after) wait = 0;
      }
    } catch {
      wait = 5; // The inspector or its store is away, and may come back.
    }
    await pause(wait);
  }
}

if (live) pause(0.2).then(follow);
