// Keeps the parts of a page that are marked `data-live` up to date. Every page also works without it.
"use strict";

const EVERY_MS = 3000;
const pause = document.getElementById("pause");
// What the server last sent for each part. The page's own copy changes as people use it.
const sent = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));

function inUse(part) {
  const selection = getSelection();
  return part.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(part, true));
}

function update(part, fresh) {
  if (part.dataset.holds) {
    // Held calls never move under a pointer that is about to approve one.
    document.getElementById("changed").hidden = part.dataset.holds === fresh.dataset.holds;
  } else if (sent.get(part.id) !== fresh.innerHTML && !inUse(part)) {
    sent.set(part.id, fresh.innerHTML);
    part.replaceWith(fresh);
  }
}

async function refresh() {
  const response = await fetch(location.pathname + location.search, { signal: AbortSignal.timeout(10000) });
  if (response.redirected) return location.reload();
  if (response.status >= 500) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) update(part, fresh);
  }
}

async function keepFresh() {
  if (!document.hidden && pause?.ariaPressed !== "true") {
    document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepFresh, EVERY_MS);
}

if (pause) {
  pause.hidden = false;
  pause.addEventListener("click", () => {
    const paused = pause.ariaPressed !== "true";
    pause.ariaPressed = String(paused);
    pause.textContent = paused ? "Paused" : "Live";
  });
}

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("[role=search] input");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

if (sent.size) setTimeout(keepFresh, EVERY_MS);
