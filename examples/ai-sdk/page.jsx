import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as approvalsAreIn,
  lastAssistantMessageIsCompleteWithToolCalls as resultsAreIn,
} from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

// Tidewire has the history. The server needs only what is new, and the id of the answer before it.
const transport = new DefaultChatTransport({
  prepareSendMessagesRequest({ id, messages, trigger, messageId }) {
    const at = messages.findLastIndex(({ role }) => role === "assistant");
    const isReply = at >= 0 && at < messages.length - 1;
    const news = isReply ? [{ ...messages[at], parts: [] }, ...messages.slice(at + 1)] : messages.slice(Math.max(at, 0));
    return { body: { id, messages: news, trigger, messageId } };
  },
});

async function loadPage(id, before = "") {
  const response = await fetch(`/api/chat/${id}?before=${before}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function Chat({ id, stored }) {
  const [oldest, setOldest] = useState(stored);
  const [stopping, setStopping] = useState(false);
  const chat = useChat({
    id,
    transport,
    messages: stored.data,
    resume: true,
    sendAutomaticallyWhen: (state) => approvalsAreIn(state) || resultsAreIn(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      if (toolName !== "time_zone") return;
      chat.addToolOutput({ tool: toolName, toolCallId, output: { zone: Intl.DateTimeFormat().resolvedOptions().timeZone } });
    },
  });
  const last = chat.messages.at(-1);
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  // Until an answer has begun, there may be no generation to stop.
  useEffect(() => {
    if (!stopping || (isBusy && last.role !== "assistant")) return;
    setStopping(false);
    if (isBusy) fetch(`/api/chat/${id}/stream`, { method: "DELETE" });
  }, [stopping, isBusy, last?.role]);

  // A TypeError is how fetch says that this page's own server has gone away.
  useEffect(() => {
    if (!(chat.error instanceof TypeError) || last?.role !== "assistant") return;
    const timer = setTimeout(chat.resumeStream, 1000);
    return () => clearTimeout(timer);
  }, [chat.error]);

  async function showEarlier() {
    const page = await loadPage(id, oldest.before);
    chat.setMessages((messages) => (messages[0] === oldest.data[0] ? [...page.data, ...messages] : messages));
    setOldest(page);
  }

  async function send(event) {
    event.preventDefault();
    const { text, files } = event.target.elements;
    // The form is cleared at once, and that would empty the input's own list of files.
    const attached = new DataTransfer();
    for (const file of files.files) attached.items.add(file);
    chat.sendMessage({ text: text.value, files: attached.files });
    event.target.reset();
  }

  return (
    <main data-status={chat.status}>
      {oldest.has_more && <button onClick={showEarlier}>Show earlier</button>}
      {chat.messages.map(({ id, role, parts, metadata }) => (
        <article key={id} className={role}>
          {parts.map((part, index) => <Part key={index} part={part} respond={chat.addToolApprovalResponse} />)}
          {metadata?.status === "cancelled" && <small>Stopped.</small>}
          {metadata?.status === "failed" && <small>This answer failed.</small>}
          {metadata?.finishReason === "length" && <small>Cut off at the length limit.</small>}
        </article>
      ))}
      <p role="alert">{chat.error?.message}</p>
      <form onSubmit={send}>
        <input name="text" aria-label="Message" required />
        <input name="files" aria-label="Files" type="file" multiple />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={() => setStopping(true)}>Stop</button>
        <button type="button" disabled={isBusy || !last} onClick={() => chat.regenerate()}>Regenerate</button>
      </form>
    </main>
  );
}

function Part({ part, respond }) {
  if (part.type === "text") return <p className="text">{part.text}</p>;
  if (part.type === "file" && part.mediaType.startsWith("image/")) return <img src={part.url} alt="An attached image" />;
  if (part.type === "file") return <p className="file">{part.filename}</p>;
  if (!isToolUIPart(part)) return null;
  return (
    <p className="tool" data-state={part.state}>
      <code>{part.type.slice("tool-".length)} {JSON.stringify(part.input)} {JSON.stringify(part.output)}</code> {part.errorText}
      {part.state === "output-denied" && "Denied."}
      {part.state === "approval-requested" && (
        <>
          <button onClick={() => respond({ id: part.approval.id, approved: true })}>Approve</button>
          <button onClick={() => respond({ id: part.approval.id, approved: false })}>Deny</button>
        </>
      )}
    </p>
  );
}

const id = location.hash.slice(1) || crypto.randomUUID();
const root = createRoot(document.getElementById("chat"));
history.replaceState(null, "", `#${id}`);
loadPage(id).then(
  (stored) => root.render(<Chat id={id} stored={stored} />),
  (error) => root.render(<p role="alert">{error.message}</p>),
);
