// Puts a view's HTML into the page, and later brings it up to date without disturbing whoever is reading.
//
// A view marks its parts with these attributes:
//   data-every   on its heading: the seconds between refreshes
//   data-live    a region, with an id, that a refresh may replace
//   data-time    a date field's value, in UTC
//   data-stream  the text of a live generation, by its id (see stream.js)
//   data-view    a form that leads to that view (see forms.js, also for data-method and the rest)

export const main = document.querySelector("main");

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The HTML that each live region was last given, by id. */
const sources = new Map();

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of template.content.querySelectorAll("time")) {
    time.textContent = TIME.format(new Date(time.dateTime));
    time.title = time.dateTime;
  }
  for (const field of template.content.querySelectorAll("[data-time]")) {
    const time = new Date(field.dataset.time);
    if (!isNaN(time)) field.valueAsNumber = time - time.getTimezoneOffset() * 60_000;
  }
  return template.content;
}

export function show(html) {
  const view = parse(html);
  sources.clear();
  for (const region of view.querySelectorAll("[data-live]")) sources.set(region.id, region.outerHTML);
  main.replaceChildren(view);
  document.title = `${main.querySelector("h1").textContent} · Tidewire`;
}

/** `isStreaming` says whether a region's text is coming from the socket, which is ahead of any refresh. */
export function update(html, isStreaming) {
  for (const fresh of parse(html).querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (!old || sources.get(fresh.id) === fresh.outerHTML || isSelected(old) || isStreaming(fresh)) continue;
    sources.set(fresh.id, fresh.outerHTML);
    const focused = old.contains(document.activeElement) && document.activeElement;
    const kept = [...old.querySelectorAll("input, details")];
    old.replaceWith(fresh);
    for (const before of kept) {
      const after = document.getElementById(before.id);
      if (after) Object.assign(after, before.matches("input") ? { value: before.value } : { open: before.open });
    }
    if (focused) (document.getElementById(focused.id) ?? main).focus({ preventScroll: true });
  }
}

function isSelected(region) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(region, true);
}

export function say(id, text) {
  const notice = document.getElementById(id);
  if (notice.textContent !== text) notice.textContent = text;
}
