// Calls to the API with the tenant's key, which is kept only for as long as this tab.

const STORED_AS = "tidewire-key";
const TIMEOUT_MS = 30_000;

export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const key = {
  get: () => sessionStorage.getItem(STORED_AS),
  set: (value) => sessionStorage.setItem(STORED_AS, value),
  forget: () => sessionStorage.removeItem(STORED_AS),
};

/** `tidewire dev` hands its key to its own pages. Any other server gives none. */
export async function adoptDevKey() {
  const settings = await fetch("playground.json").then((response) => response.json()).catch(() => ({}));
  if (settings.key) key.set(settings.key);
}

/** Returns the body of a success as text, and throws a Failure for anything else. */
export async function call(method, path, body, headers = {}) {
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { authorization: `Bearer ${key.get()}`, "content-type": "application/json", ...headers },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    throw new Failure("Tidewire's API isn't answering.", 503);
  }
  if (response.ok) return text;
  // People paste `tenant:key`, as the setting has it. A key may hold a colon too, so it was tried whole first.
  if (response.status === 401 && key.get()?.includes(":")) {
    key.set(key.get().replace(/^[^:]*:/, ""));
    return call(method, path, body, headers);
  }
  throw new Failure(messageIn(text) ?? `The server answered with HTTP ${response.status}.`, response.status);
}

function messageIn(text) {
  try {
    return JSON.parse(text).error.message;
  } catch {
    return null; // a proxy's own error page
  }
}
