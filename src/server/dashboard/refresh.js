// Swaps in a fresh <main> every few seconds, keeping what the reader has open, focused or selected.
async function refresh() {
  try {
    if (document.hidden || !getSelection().isCollapsed) return;
    // Not location.href: fetch refuses a URL that holds a password.
    const response = await fetch(location.origin + location.pathname + location.search);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const focused = document.activeElement.closest("details")?.id;
    for (const open of document.querySelectorAll("details[open]")) {
      page.getElementById(open.id)?.setAttribute("open", "");
    }
    document.querySelector("main").replaceWith(page.querySelector("main"));
    document.querySelector("main").dataset.refreshed = new Date().toISOString();
    document.getElementById(focused)?.querySelector("summary").focus({ preventScroll: true });
    document.getElementById("offline").hidden = true;
  } catch {
    document.getElementById("offline").hidden = false;
  } finally {
    setTimeout(refresh, 3000);
  }
}
setTimeout(refresh, 3000);
