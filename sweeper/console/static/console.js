// Every page works without this. It adds the reader's time zone, live progress and narrow layouts.
"use strict";

const POLL_MS = 1000;
const zoneButton = document.getElementById("zone");
const menuButton = document.querySelector(".menu");

const wantsUtc = () => localStorage.getItem("sweeper.utc") === "true";

function showTimes() {
  const format = (timeZone) =>
    new Intl.DateTimeFormat(undefined, {
      year: "numeric", month: "short", day: "numeric",
      hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
      timeZone, timeZoneName: "short",
    });
  const [local, utc] = [format(undefined), format("UTC")];
  const [shown, other] = wantsUtc() ? [utc, local] : [local, utc];
  for (const element of document.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    if (element.classList.contains("ago")) {
      element.title = `${shown.format(moment)}\n${other.format(moment)}`;
    } else {
      element.textContent = shown.format(moment);
      element.title = other.format(moment);
    }
  }
  zoneButton?.setAttribute("aria-pressed", wantsUtc());
}

// On a narrow screen each row becomes a card, whose cells need their headings.
function labelCells() {
  for (const table of document.querySelectorAll(".table table")) {
    const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const row of table.tBodies[0].rows) {
      for (const cell of row.cells) {
        if (cell.dataset.label !== undefined) continue;
        const content = document.createElement("div");
        content.append(...cell.childNodes);
        cell.append(content);
        cell.dataset.label = headings[cell.cellIndex];
      }
    }
    table.classList.add("cards");
  }
}

function enhance() {
  showTimes();
  labelCells();
}

async function refresh() {
  const main = document.querySelector("main");
  const response = await fetch(location.href, { redirect: "manual" });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main[data-live]")) return location.reload();
  for (const part of main.querySelectorAll("[data-part]")) {
    const next = page.getElementById(part.id);
    // Replacing a part would take the keyboard's focus out of it.
    if (part.source === next.innerHTML || part.contains(document.activeElement)) continue;
    part.source = next.innerHTML;
    part.replaceChildren(...next.childNodes);
  }
  enhance();
}

// A page that can no longer follow its run must not look as if it did.
async function follow() {
  const stale = document.getElementById("stale");
  try {
    if (!document.hidden) await refresh();
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
  setTimeout(follow, POLL_MS);
}

if (zoneButton) {
  zoneButton.hidden = menuButton.hidden = false;
  zoneButton.addEventListener("click", () => {
    localStorage.setItem("sweeper.utc", !wantsUtc());
    showTimes();
  });
  menuButton.addEventListener("click", () => {
    menuButton.setAttribute("aria-expanded", menuButton.getAttribute("aria-expanded") !== "true");
  });
}

// A notice is for this once, and not for whoever is sent the address.
const address = new URL(location.href);
if (address.searchParams.has("done")) {
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
}

enhance();
if (document.querySelector("main[data-live]")) setTimeout(follow, POLL_MS / 2);
