// The running system that pytest has started for these tests.

export const { TIDEWIRE_URL: url, TIDEWIRE_API_KEY: key, SIMULATOR_URL: simulator } = process.env;

export function request(script = {}) {
  const simulate = { key: crypto.randomUUID(), rate: 0, delta_chars: 12, ...script };
  return { model: "claude-sonnet-5-6", max_tokens: 1_000_000, messages: [{ role: "user", content: "Hi" }], simulate };
}

export async function api(path, body) {
  const headers = { authorization: `Bearer ${key}` };
  const response = await fetch(`${url}/v1/${path}`, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const create = (script, options) => api("generations", { request: request(script), ...options });
export const release = (name) => fetch(`${simulator}/simulator/release?key=${name}`, { method: "POST" });
export const ended = ({ id }) => api(`generations/${id}?wait=60`);

export async function until(condition) {
  while (!(await condition())) await new Promise((resolve) => setTimeout(resolve, 10));
}
