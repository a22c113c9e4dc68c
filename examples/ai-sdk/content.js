/** A user's UI message as Claude's content blocks. */
export function contentOf({ parts }) {
  return parts.flatMap((part) => {
    if (part.type === "file") return fileBlock(part);
    return part.type === "text" && part.text.trim() ? { type: "text", text: part.text } : [];
  });
}

function fileBlock({ mediaType, url, filename }) {
  const data = url.startsWith("data:") ? url.slice(url.indexOf(",") + 1) : null;
  const source = data === null ? { type: "url", url } : { type: "base64", media_type: mediaType, data };
  if (/^image\/(png|jpeg|gif|webp)$/.test(mediaType)) return { type: "image", source };
  if (mediaType === "application/pdf") return { type: "document", title: filename, source };
  if (data && /^(text\/|application\/json)/.test(mediaType)) {
    const text = new TextDecoder().decode(Buffer.from(data, "base64"));
    return { type: "document", title: filename, source: { type: "text", media_type: "text/plain", data: text } };
  }
  const message = `${filename ?? "A file"} can't be read. Attach a PNG, JPEG, GIF or WebP image, a PDF or text.`;
  throw Object.assign(new Error(message), { status: 400 });
}
