"""The console: its empty page, and the views that the page fetches with a tenant's API key."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.responses import FileResponse

from tidewire_api.console import views
from tidewire_api.console.reader import Reader
from tidewire_api.console.rendering import render
from tidewire_api.routes.site import PAGE_HEADERS, STATIC

router = APIRouter(prefix="/console", include_in_schema=False)

Api = Annotated[Reader, Depends(Reader.of)]
Days = Annotated[int, Query(ge=1, le=90)]
Given = Annotated[str, Query(min_length=1)]


@router.get("")
async def page() -> Response:
    return FileResponse(STATIC / "console/index.html", headers=PAGE_HEADERS)


@router.get("/")
async def page_with_a_slash() -> Response:
    return Response(status_code=308, headers={"location": "../console"})


@router.get("/generations")
async def generations(request: Request, api: Api) -> Response:
    return await render("generations", await views.generations(api, dict(request.query_params)))


@router.get("/generation")
async def generation(api: Api, id: Given, refresh: bool = False) -> Response:
    return await render("generation", await views.generation(api, id, with_request=not refresh))


@router.get("/usage")
async def usage(api: Api, days: Days = 14, customer: str = "", group: str = "") -> Response:
    return await render("usage", await views.usage(api, days, customer=customer, group=group))


@router.get("/customers")
async def customers(api: Api, days: Days = 14) -> Response:
    return await render("customers", await views.customers(api, days))


@router.get("/customer")
async def customer(api: Api, id: Given) -> Response:
    return await render("customer", await views.customer(api, id))


@router.get("/groups")
async def groups(api: Api, days: Days = 14) -> Response:
    return await render("groups", await views.groups(api, days))


@router.get("/group")
async def group(api: Api, name: Given) -> Response:
    return await render("group", await views.group(api, name))
