// Shows what the hook gives for `window.wsUrl`, and leaves that in `window.hook` for the tests to call.

import { memo, StrictMode, useState } from "react";
import { createRoot } from "react-dom/client";
import { useTidewire } from "../../clients/js/react.js";

const Turn = memo(({ generation }) => <li data-status={generation.status}>{generation.text}</li>);

function Chat() {
  const [wsUrl, setWsUrl] = useState(window.wsUrl);
  const hook = useTidewire(wsUrl, window.options);
  Object.assign(window, { hook, setWsUrl });
  return (
    <>
      <ol>{hook.generations.map((generation) => <Turn key={generation.id} generation={generation} />)}</ol>
      <p role="alert">{hook.error?.message}</p>
      <button onClick={hook.cancel}>Stop</button>
      {hook.hasMore && <button onClick={hook.loadEarlier}>Earlier</button>}
      {hook.pendingCalls?.map((call) => (
        <button key={call.tool_use_id} onClick={() => hook.approve(call)}>Approve {call.input.harbour}</button>
      ))}
    </>
  );
}

createRoot(document.body).render(<StrictMode><Chat /></StrictMode>);
