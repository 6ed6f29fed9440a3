// Keeps the page live. Text only ever enters the document as nodes that the server escaped, or as textContent.

const INTERVAL = 1000;
const PATIENCE = 5000;
const TAIL_ROWS = 200;

const byId = (id) => document.getElementById(id);
const pause = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

// Changes only what differs, so that focus, selection, scroll and open details stay.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const children = [...fresh.childNodes];
  if (old.nodeName === "TBODY") align(old, children);
  children.forEach((child, at) => (old.childNodes[at] ? morph(old.childNodes[at], child) : old.append(child)));
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

// Puts each row where it now belongs. Moving a row takes its focus away.
function align(body, rows) {
  const known = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  const focused = document.activeElement;
  rows.forEach((fresh, at) => {
    const row = known.get(fresh.dataset.key) ?? fresh.cloneNode(true);
    known.delete(fresh.dataset.key);
    if (body.rows[at] !== row) body.insertBefore(row, body.rows[at] ?? null);
  });
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}

async function keepFresh() {
  let [refreshed, isReachable] = [Date.now(), true];
  setInterval(() => {
    const age = Date.now() - refreshed;
    const isStale = !document.hidden && (!isReachable || age > 3 * INTERVAL);
    byId("stale").textContent = isStale ? `postern cannot be reached. This is ${Math.round(age / 1000)} s old.` : "";
    document.body.classList.toggle("stale", isStale);
  }, INTERVAL / 2);
  for (let spent = 0; ; ) {
    await pause(Math.max(INTERVAL - spent, INTERVAL / 2));
    if (document.hidden) continue;
    const started = Date.now();
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE) });
      if (!response.ok) throw new Error(response.statusText);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
      for (const part of document.querySelectorAll("[data-live]")) morph(part, fresh.getElementById(part.id));
      [refreshed, isReachable] = [Date.now(), true];
    } catch {
      isReachable = false;
    }
    spent = Date.now() - started;
  }
}

function addRequest(table, request) {
  const row = table.tBodies[0].insertRow(0);
  const cell = (className, text, detail) => {
    const cell = Object.assign(row.insertCell(), { className, textContent: text ?? "" });
    cell.dataset.title = table.rows[0].cells[cell.cellIndex].textContent;
    if (detail) cell.append(Object.assign(document.createElement("small"), { textContent: detail }));
  };
  const { status, attempts, upstream_ms: upstream } = request;
  cell("faint", new Date(request.time).toLocaleTimeString());
  cell(status < 400 ? "good" : status < 500 ? "warning" : "bad", status, request.reason);
  cell("name", `${request.method} ${request.scheme}://${request.host}${request.target}`, request.client);
  cell("name", request.object, request.route);
  cell("name", request.pod ?? request.endpoint, attempts > 1 ? `${attempts} attempts` : request.backend);
  cell("status", `${request.duration_ms.toFixed(1)} ms`, upstream !== null && `backend ${upstream.toFixed(1)} ms`);
  table.tBodies[0].rows[TAIL_ROWS]?.remove();
}

async function followTail(table) {
  const say = (text) => (byId("tail-state").textContent = text);
  const isPaused = () => byId("pause").ariaPressed === "true";
  byId("pause").onclick = () => (byId("pause").ariaPressed = String(!isPaused()));
  for (; ; await pause(INTERVAL)) {
    try {
      const response = await fetch(`api/tail${location.search}`);
      if (!response.ok) {
        say(await response.text());
        if (response.status === 400) return;
        continue;
      }
      say("Following this replica's requests, the newest first.");
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let pending = "", read; !(read = await reader.read()).done; ) {
        const lines = (pending + read.value).split("\n");
        pending = lines.pop();
        for (const event of isPaused() ? [] : lines.filter(Boolean).slice(-TAIL_ROWS).map((line) => JSON.parse(line))) {
          if (event.missed) say("Some requests came too fast to be shown. A filter would help.");
          else addRequest(table, event);
        }
      }
    } catch {
      say("The tail has stopped. Trying again.");
    }
  }
}

byId("more").onclick = () => {
  const last = [...document.querySelectorAll("#explain .header")].pop();
  last.after(last.cloneNode(true));
  Object.assign(last.nextSibling.querySelector("input"), { value: "" }).focus();
};
keepFresh();
if (byId("tail")) followTail(byId("tail"));
