// Keeps a page current by fetching it again and changing only what differs. Every page also works without this.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const TIMEOUT_MILLISECONDS = 15000;
let timer;
let latestRequest = 0;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// A log is laid out from its end, so it is at rest when scrollTop is 0.
function isBeingRead(element) {
  return element.matches(".log") && (element.scrollTop < -4 || isSelected(element));
}

function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data && !isSelected(node)) node.data = wanted.data;
  } else if (!isBeingRead(node) && !node.isEqualNode(wanted)) {
    updateAttributes(node, wanted);
    updateChildren(node, wanted);
  }
}

function updateAttributes(element, wanted) {
  for (const name of new Set([...element.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === element.getAttribute(name)) continue;
    if (value === null) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

// Children are paired by their id, or else by their order among those of the same tag.
function updateChildren(parent, wantedParent) {
  const keyOf = (node) => (node.id ? `#${node.id}` : node.nodeName);
  const spare = Map.groupBy(parent.childNodes, keyOf);
  const pairs = [...wantedParent.childNodes].map((wanted) => [spare.get(keyOf(wanted))?.shift(), wanted]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());

  let next = parent.firstChild;
  for (const [old, wanted] of pairs) {
    // Moving a node would drop its focus and selection, so those before it give way and are put back in their turn.
    if (old && old !== next && (old.contains(document.activeElement) || (old.id && isSelected(old)))) {
      while (next && next !== old) {
        const inTheWay = next;
        next = next.nextSibling;
        inTheWay.remove();
      }
    }
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? wanted, next);
    if (old) update(old, wanted);
  }
}

async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // Once our server has stopped, anyone may take its port. Only ours knows this value, which we never send.
    return page.body.dataset.server === document.body.dataset.server ? page : null;
  } catch {
    return null;
  }
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const request = ++latestRequest;
  const page = await fetchPage();
  if (request !== latestRequest) return;
  timer = setTimeout(refresh, REFRESH_MILLISECONDS);
  document.body.dataset.live = Boolean(page);
  if (page) {
    document.title = page.title;
    update(document.getElementById("page"), page.getElementById("page"));
  }
}

function applyForm(event) {
  const form = event.target.closest("form");
  if (!form) return;
  event.preventDefault();
  const fields = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(fields)}`);
  refresh();
}

function moveAmongRows(step) {
  const links = [...document.querySelectorAll("tbody a.name")];
  const at = links.indexOf(document.activeElement);
  links[at < 0 ? 0 : at + step]?.focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input, select");
  const filter = document.getElementById("filter");
  if (event.key === "/" && !typing && filter) filter.focus();
  else if (event.key === "ArrowDown" && event.target === filter) moveAmongRows(0);
  else if (event.key === "j" && !typing) moveAmongRows(1);
  else if (event.key === "k" && !typing) moveAmongRows(-1);
  else return;
  event.preventDefault();
}

document.body.dataset.live = true;
document.addEventListener("input", applyForm);
document.addEventListener("submit", applyForm);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, REFRESH_MILLISECONDS);
