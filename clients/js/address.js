/**
 * @typedef {object} Address
 * @property {string} socketUrl
 * @property {string} apiUrl
 * @property {import("./connection.js").Subject} subject
 * @property {string | null} token
 */

/**
 * Take a `ws_url` apart. One that doesn't name the API is taken to share its origin, as behind nginx.
 *
 * @param {string} wsUrl
 * @returns {Address}
 */
export function parseAddress(wsUrl) {
  const { origin, pathname, searchParams } = new URL(wsUrl);
  const [id, conversation] = [searchParams.get("generation"), searchParams.get("conversation")];
  const subject = conversation ? { conversation } : id ? { id } : null;
  if (!subject) throw new TypeError("This ws_url names neither a generation nor a conversation.");
  const socketUrl = origin + pathname;
  const apiUrl = searchParams.get("api") ?? socketUrl.replace(/^ws/, "http").replace(/\/v1\/ws$/, "");
  return { socketUrl, apiUrl, subject, token: searchParams.get("token") };
}
