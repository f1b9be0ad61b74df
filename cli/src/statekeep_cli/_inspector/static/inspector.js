"use strict";

// The cookie has the token from here on, so keep it out of bookmarks and copied addresses.
const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

// Parts of a tree come from the server as HTML, in which its templates have escaped stored text.
async function fill(element, place) {
  const source = element.dataset.source;
  delete element.dataset.source;
  const response = await fetch(source).catch(() => null);
  const template = document.createElement("template");
  template.innerHTML = (await response?.text()) ?? "";
  const problem = template.content.querySelector("#problem")?.textContent;
  place(response?.ok ? template.content : problem ?? "This could not be loaded. Load the page again.");
}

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

document.addEventListener("change", ({ target }) => {
  if (target.matches("select, [type=checkbox]")) target.form.submit();
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.altKey || event.ctrlKey || event.metaKey) return;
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
