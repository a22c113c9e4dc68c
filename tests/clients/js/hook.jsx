import React from "react";
import { createRoot } from "react-dom/client";
import { useTidewire } from "../../../clients/js/react.js";

function Answer() {
  const { generation, text, cancel } = useTidewire(window.wsUrl);
  return (
    <>
      <button onClick={cancel}>{generation?.status}</button>
      <p id="text">{text}</p>
    </>
  );
}

createRoot(document.body).render(
  <React.StrictMode>
    <Answer />
  </React.StrictMode>,
);
