"""A backend that creates a generation and hands its token to the browser.

TIDEWIRE_URL=... TIDEWIRE_API_KEY=... uvicorn --app-dir examples/python --port 3000 app:app
"""

import os
from pathlib import Path
from urllib.parse import parse_qs

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse

import tidewire

app = FastAPI()
client = tidewire.AsyncClient()


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).parent.parent / "page/index.html")


@app.post("/ask")
async def ask(request: Request) -> dict[str, str]:
    # Check who the user is here: whoever reaches this route spends your tokens.
    (question,) = parse_qs((await request.body()).decode())["question"]
    generation = await client.create(
        {
            "model": "claude-sonnet-5-6",
            "max_tokens": 1024,
            "messages": [{"role": "user", "content": question}],
        },
        viewer={"can_cancel": True, "view": "text"},
    )
    return {
        "ws_url": generation.ws_url,
        "client_url": f"{os.environ['TIDEWIRE_URL']}/static/client/index.js",
    }
