"use strict";
{
  const REFRESH_MS = 5000;
  const TIMEOUT_MS = 20000;

  document.addEventListener("click", (event) => {
    const question = event.target.dataset?.pgjobsConfirm;
    if (question && !window.confirm(question)) event.preventDefault();
  });

  document.addEventListener("DOMContentLoaded", () => {
    const unfinished = document.querySelector("form[data-pgjobs-continue]");
    if (unfinished) {
      unfinished.querySelector("[type=submit]").disabled = true;
      unfinished.submit();
    }
    const further = document.querySelector("a[data-pgjobs-continue]");
    if (further) location.replace(further.href);
    const live = document.getElementById("pgjobs-live");
    if (live) keepFresh(live);
  });

  function keepFresh(live) {
    const wanted = document.getElementById("pgjobs-refreshing");
    const stale = document.getElementById("pgjobs-stale");

    // Wait while someone types, selects or scrolls, or is about to press a button.
    let usedAt = -Infinity;
    const noteUse = () => (usedAt = Date.now());
    const isInUse = () => Date.now() - usedAt < REFRESH_MS;
    for (const type of ["keydown", "selectstart", "scroll"]) live.addEventListener(type, noteUse, true);
    live.addEventListener("pointermove", (event) => event.target.type === "submit" && noteUse());

    function replace(html) {
      const focused = document.activeElement;
      const field = live.querySelector("input[type=text]");
      live.innerHTML = html;
      if (field) live.querySelector("input[type=text]")?.replaceWith(field);
      const again = [...live.querySelectorAll("a, input")].find((each) => each.isEqualNode(focused));
      // All the Pause buttons are alike, and Enter must not press another queue's.
      if (again?.type !== "submit") again?.focus({ preventScroll: true });
    }

    async function refresh() {
      const response = await fetch(location.href, {
        headers: { "X-Requested-With": "XMLHttpRequest" },
        redirect: "error", // To the login page.
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (!response.ok) throw new Error(response.statusText);
      const html = await response.text();
      if (!isInUse()) replace(html);
    }

    async function tick() {
      if (wanted.checked && !document.hidden && !isInUse()) {
        stale.hidden = await refresh().then(() => true, () => false);
      }
      setTimeout(tick, REFRESH_MS);
    }
    setTimeout(tick, REFRESH_MS);
  }
}
