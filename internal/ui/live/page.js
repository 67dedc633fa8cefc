// Asks the server for the view again every second, while somebody can see it.
const view = document.getElementById("view");
const status = document.getElementById("status");
const pause = document.getElementById("pause");
const words = { live: "Live", paused: "Paused", lost: "No answer from the proxy; retrying" };

let paused = false;
let pressed = false;
let shown = "";
let timer;
let request;

function setState(state) {
  if (document.body.dataset.state !== state) {
    document.body.dataset.state = state;
    status.textContent = words[state];
  }
}

// A redraw would lose a click that is under way, or text that is being copied.
function busy() {
  const selection = getSelection();
  return pressed || (!selection.isCollapsed && view.contains(selection.anchorNode));
}

function draw(html) {
  if (html === shown) return;
  const focus = view.contains(document.activeElement) ? document.activeElement.textContent : null;
  const scrolled = [...view.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  view.innerHTML = shown = html; // the server has escaped it
  view.querySelectorAll(".scroll").forEach((box, i) => (box.scrollLeft = scrolled[i] ?? 0));
  [...view.querySelectorAll("a")].find((a) => a.textContent === focus)?.focus({ preventScroll: true });
}

// asked is true when the reader has chosen another view, which is always drawn.
async function refresh(asked) {
  clearTimeout(timer);
  request?.abort();
  if (!asked && (paused || document.hidden)) return;
  const mine = (request = new AbortController());
  try {
    // Built from parts, because fetch refuses a base URL that holds a password.
    const url = new URL("live/view" + location.search, location.origin + location.pathname);
    const reply = await fetch(url, { signal: AbortSignal.any([mine.signal, AbortSignal.timeout(10000)]) });
    if (!reply.ok) throw new Error(reply.statusText);
    const html = await reply.text();
    const held = !asked && busy();
    if (!held) draw(html);
    setState(paused || (held && !pressed) ? "paused" : "live");
  } catch {
    if (mine.signal.aborted) return;
    setState("lost");
  }
  timer = setTimeout(refresh, 1000, false);
}

view.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.getAttribute("href"));
  refresh(true);
});
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  if (paused) setState("paused");
  refresh(!paused);
});
view.addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressed = false));
addEventListener("popstate", () => refresh(true));
document.addEventListener("visibilitychange", () => refresh(false));

pause.hidden = false;
setState("live");
timer = setTimeout(refresh, 1000, false);
