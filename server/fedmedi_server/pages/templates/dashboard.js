// Only parts that changed are replaced, so that a reader keeps their scroll and selection.
async function refresh() {
  const offline = document.getElementById("offline");
  try {
    const reply = await fetch(location.pathname);
    if (!reply.ok) throw new Error(reply.statusText);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const newer = fresh.getElementById(part.id);
      if (part.innerHTML !== newer.innerHTML) part.replaceChildren(...newer.childNodes);
    }
    document.title = fresh.title;
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
