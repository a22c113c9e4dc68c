"""A chat with history, and no tables of its own.

TIDEWIRE_URL=... TIDEWIRE_API_KEY=... uvicorn --app-dir examples/chat --port 3000 app:app
"""

import os
from pathlib import Path
from typing import Annotated
from uuid import UUID

from fastapi import Body, FastAPI
from fastapi.responses import HTMLResponse

import tidewire

app = FastAPI()
client = tidewire.AsyncClient()
PAGE = Path(__file__).with_name("index.html").read_text().replace("TIDEWIRE_URL", os.environ["TIDEWIRE_URL"])


@app.get("/")
def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


# In both routes, check first that the user owns the chat.
@app.post("/chats/{chat}/token")
async def token(chat: UUID) -> dict[str, str]:
    access = await client.mint_token(conversation=str(chat), can_list=True, can_cancel=True, view="text")
    return {"token": access["token"], "ws_url": access["ws_url"]}


@app.post("/chats/{chat}/messages")
async def send(chat: UUID, text: Annotated[str, Body(embed=True, max_length=10_000)]) -> str:
    request = {
        "model": "claude-sonnet-5-6",
        "max_tokens": 1024,
        "messages": [{"role": "user", "content": text}],
    }
    generation = await client.create(
        request, conversation=str(chat), follows="latest", on_busy="enqueue", display={"question": text}
    )
    return generation["id"]
