export const byId = (id) => document.getElementById(id);

/** Strings among the children become text, never markup. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** A button that ignores further clicks until its action has finished. */
export function button(label, className, action) {
  const made = element("button", className, label);
  made.type = "button";
  made.onclick = async () => {
    made.disabled = true;
    try {
      await action();
    } finally {
      made.disabled = false;
    }
  };
  return made;
}

export function copyButton(getText) {
  const made = button("Copy", "quiet", async () => {
    made.textContent = await navigator.clipboard.writeText(getText()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (made.textContent = "Copy"), 1500);
  });
  // Browsers give the clipboard only to pages on HTTPS or on this machine.
  made.hidden = !navigator.clipboard;
  return made;
}

/** Setting the same text again would make a screen reader repeat it. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Give `parent` exactly these children. One that is already in place keeps its focus and selection. */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.childNodes[index] !== child) parent.insertBefore(child, parent.childNodes[index] ?? null);
  });
}

export function submitOnEnter(textarea) {
  textarea.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  };
}
