// Asks the server for the view again every second, while somebody can see it.
const view = document.getElementById("view");
const status = document.getElementById("status");
const pause = document.getElementById("pause");
const canHover = matchMedia("(hover: hover)");

let paused = false;
let pressed = false;
let shown = "";
let timer;
let request;

function setState(state, words) {
  document.body.dataset.state = state;
  if (status.textContent !== words) status.textContent = words;
}

// A redraw would lose a click that is under way, or text that is being copied.
function busy() {
  const selection = getSelection();
  return pressed || (!selection.isCollapsed && view.contains(selection.anchorNode));
}

// The rows of a list change every second, so one in which the reader is picking stays as it is.
function listsInUse() {
  const picking = canHover.matches ? "tbody:hover, :focus-visible" : ":focus-visible";
  return [...view.querySelectorAll(".listings .requests")].filter((list) => list.querySelector(picking));
}

function draw(html, asked) {
  if (html === shown) return;
  const focus = view.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  const scrolled = new Map([...view.querySelectorAll(".scroll")].map((box) => [box.parentElement.id, box.scrollLeft]));
  const held = asked ? [] : listsInUse();
  view.innerHTML = html; // the server has escaped it
  shown = held.length ? "" : html;
  for (const list of held) {
    list.dataset.held = "";
    document.getElementById(list.id)?.replaceWith(list);
  }
  for (const box of view.querySelectorAll(".scroll")) box.scrollLeft = scrolled.get(box.parentElement.id) ?? 0;
  [...view.querySelectorAll("[data-key]")].find((e) => e.dataset.key === focus)?.focus({ preventScroll: true });
  document.title = document.getElementById("title").value;
}

// Says why there is no new view. code is the reply's status, if there was a reply.
function fail(code) {
  if (code === 401 || code === 403) {
    // Asking again would only bring up the browser's password box every second.
    setState("lost", "The admin token was refused; reload the page to sign in");
    return;
  }
  const why = code ? `The answer was status ${code}` : "No answer from the proxy";
  setState("lost", why + (paused ? "; paused" : "; retrying"));
  timer = setTimeout(refresh, 1000, false);
}

// Builds it from parts, because fetch refuses a base URL that holds a password.
function urlOf(path) {
  return new URL(path, location.origin + location.pathname);
}

// Resolves to the reply and its text. When a token is refused, the browser holds the fetch
// while it asks for another. A request with no credentials tells that from a silent proxy.
async function fetchView(signal) {
  const tooLate = new AbortController();
  let limit = setTimeout(() => tooLate.abort(), 10000);
  let waiting = true;
  const check = setTimeout(async () => {
    const options = { credentials: "omit", signal: AbortSignal.any([signal, tooLate.signal]) };
    const probe = await fetch(urlOf("live/icon.svg"), options).catch(() => null);
    if (waiting && probe?.status === 401) {
      setState("lost", "The admin token may have changed; sign in, or reload the page");
      clearTimeout(limit);
      limit = setTimeout(() => tooLate.abort(new DOMException("", "NotAllowedError")), 120000);
    }
  }, 3000);
  try {
    const reply = await fetch(urlOf("live/view" + location.search), { signal: AbortSignal.any([signal, tooLate.signal]) });
    return [reply, await reply.text()];
  } finally {
    waiting = false;
    clearTimeout(check);
    clearTimeout(limit);
  }
}

// asked is true when the reader has chosen another view, which is always drawn.
// It resolves to whether a view was drawn.
async function refresh(asked) {
  clearTimeout(timer);
  request?.abort();
  if (!asked && (paused || document.hidden)) return false;
  const mine = (request = new AbortController());
  let reply, html;
  try {
    [reply, html] = await fetchView(mine.signal);
  } catch (error) {
    if (mine.signal.aborted) return false;
    if (error.name === "NotAllowedError") timer = setTimeout(refresh, 1000, false); // the words still hold
    else fail();
    return false;
  }
  if (!reply.ok) {
    fail(reply.status);
    return false;
  }
  const held = !asked && busy();
  timer = setTimeout(refresh, 1000, false);
  if (!held) draw(html, asked);
  if (paused || (held && !pressed)) setState("paused", "Paused");
  else setState("live", "Live");
  return !held;
}

view.addEventListener("click", async (event) => {
  // All of a request's row is its link, unless the reader is selecting text in it.
  const row = getSelection().isCollapsed ? event.target.closest(".requests tbody tr") : null;
  const link = event.target.closest("a") ?? row?.querySelector("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.getAttribute("href"));
  if ((await refresh(true)) && document.getElementById("request")) {
    document.getElementById("request").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
});
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  if (paused) setState("paused", "Paused");
  refresh(!paused);
});
view.addEventListener("pointerdown", (event) => (pressed = event.button === 0));
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (pressed = false));
addEventListener("popstate", () => refresh(true));
document.addEventListener("visibilitychange", () => refresh(false));

pause.hidden = false;
setState("live", "Live");
timer = setTimeout(refresh, 1000, false);
