"""The playground, the examples and the React hook, in Chromium."""

import json
import sys

import pytest
from playwright.async_api import async_playwright, expect

from tests.harness.processes import ROOT, Process, clean_env, free_port, program
from tests.harness.system import KEY, request

expect.set_options(timeout=30_000)


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        chromium = await playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        context, errors = await chromium.new_context(), []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context
        await chromium.close()
        assert errors == []


async def open_page(browser, url):
    page = await browser.new_page()
    await page.goto(url)
    return page


async def ask(page, question="Tell me about the tides."):
    await expect(page.locator("#connection")).to_have_text("connected")
    await page.locator("#prompt").press_sequentially(question)
    await page.keyboard.press("Enter")
    await expect(page.locator(".turn").last.locator(".question")).to_have_text(question)


async def answers(page, count, status="completed"):
    await expect(page.locator(".turn")).to_have_count(count)
    await expect(page.locator(".turn").last).to_have_attribute("data-status", status)
    await expect(page.locator(".turn:not([data-status])")).to_have_count(0)
    script = "turns => turns.map(t => [...t.querySelectorAll('.text')].map(e => e.textContent).join(''))"
    return await page.locator(".turn").evaluate_all(script)


async def stored(api):
    return [generation["text"] for generation in reversed((await api.ok("GET", "/v1/generations"))["data"])]


@pytest.fixture
def playground(own):
    system, api = own(simulator_flags=["--rate", "15"], tools="tidewire_cli.demo_tools")
    page_server = system.add_api("--dev", "simulated").wait_ready()
    return system, api, f"http://127.0.0.1:{page_server.port}/"


async def test_a_reload_a_second_tab_a_restart_and_a_reset_all_end_with_the_exact_text(browser, playground):
    system, api, url = playground
    hosts = set()
    browser.on("request", lambda asked: hosts.add(asked.url.split("/")[2]))
    page = await open_page(browser, url)
    await page.select_option("#fault", "cut")
    await page.select_option("#on-interrupt", "restart")
    await ask(page)
    await expect(page.locator(".text")).to_contain_text("simulated")
    await page.reload()
    second = await open_page(browser, page.url)
    await expect(second.locator(".text")).to_contain_text("simulated")
    system.broadcasters[0].kill()
    await expect(page.locator("#connection")).to_have_text("reconnecting…")
    system.broadcasters[0].start()
    assert await answers(page, 1) == await answers(second, 1) == await stored(api)
    assert len(await api.upstream()) == 2

    await page.check("#tool")
    await page.check("#thinking")
    await ask(page, "And in Lisbon?")
    await expect(page.locator("details[data-state=done]")).to_contain_text("Checking the tide tables")
    await page.click("#drop")
    await second.reload()
    assert await answers(page, 2) == await answers(second, 2) == await stored(api)
    assert [turn["role"] for turn in json.loads((await api.upstream())[2]["body"])["messages"]] == [
        "user",
        "assistant",
        "user",
    ]
    assert hosts == {url.split("/")[2]}


async def test_stop_try_again_and_a_watch_only_link_on_a_phone(browser, playground):
    _, api, url = playground
    page = await open_page(browser, url)
    script = {"simulate": {"key": "stoppable", "holds": [12]}}

    async def add_script(route):
        body = route.request.post_data_json
        await route.continue_(post_data=body | {"request": body["request"] | script})

    await page.route("**/v1/generations", add_script)
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.click("#share")
    await expect(page.locator("#share-link")).to_be_visible()
    guest = await open_page(browser, await page.locator("#share-link").input_value())
    await ask(page)
    await expect(guest.locator(".text")).to_contain_text("simulated")
    await expect(guest.locator("#stop")).to_be_hidden()
    await page.keyboard.press("Escape")
    assert await answers(page, 1, "cancelled") == await answers(guest, 1, "cancelled") == await stored(api)
    await api.release({"request": script})
    await page.get_by_role("button", name="Try again").click()
    assert await answers(page, 2) == await answers(guest, 2) == await stored(api)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_outside_dev_the_page_asks_for_a_key_and_model_output_stays_inert(browser, system, api):
    page = await open_page(browser, f"{system.url}/#conversation=inert")
    await page.locator("#key").fill(KEY)
    await page.keyboard.press("Enter")
    await expect(page.locator("#fault")).to_be_hidden()
    html = '<img src=x onerror="window.hit=1"><script>window.hit=1</script><b>bold</b> 🌊\n' * 400
    body = request(
        text=html, thinking=html, tools=[[{"name": "<i>x</i>", "input": {"a": html}}]], delta_chars=999
    )
    await api.run(body, conversation="inert", display={"question": html})
    assert await answers(page, 1) == [html]
    assert await page.locator("#turns img, #turns script, #turns b, #turns i").count() == 0


async def test_a_browsers_own_event_source_resumes_and_stops_at_the_end(browser, system, api):
    proxy = system.add_proxy(system.apis[0].port)
    created = await api.create(request(words=200, rate=100, holds=[20]))
    page = await open_page(browser, f"{system.simulator.url}/healthz")
    script = """url => {
        window.events = [];
        window.source = new EventSource(url);
        source.onmessage = ({data}) => events.push(...JSON.parse(data).events);
    }"""
    await page.evaluate(script, created["events_url"].replace(str(system.apis[0].port), str(proxy.port), 1))
    await page.wait_for_function("events.some(event => event.delta)")
    proxy.cut()
    await api.release(created)
    await page.wait_for_function("source.readyState === EventSource.CLOSED")
    events = await page.evaluate("events")
    assert (
        "".join(event.get("delta", {}).get("text", "") for event in events)
        == (await api.ended(created))["text"]
    )
    assert [event["type"] for event in events].index("generation.completed") == len(events) - 1


@pytest.mark.parametrize("backend", ["python", "php"])
async def test_the_example_page_works_with_each_backend(browser, system, tmp_path, backend):
    port, examples = free_port(), ROOT / "examples"
    if backend == "php":
        command = [program("php"), "-S", f"127.0.0.1:{port}", examples / "php/index.php"]
    else:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "--app-dir",
            examples / "python",
            "--port",
            port,
            "app:app",
        ]
    env = clean_env(TIDEWIRE_URL=system.url, TIDEWIRE_API_KEY=KEY)
    server = system.track(Process(command, tmp_path, backend, env, port)).wait_ready()
    page = await open_page(browser, f"http://127.0.0.1:{port}/")
    await page.get_by_label("Question").fill("Tides?")
    await page.keyboard.press("Enter")
    await expect(page.locator("#status")).to_have_text("completed")
    await expect(page.locator("#answer")).to_contain_text("tidewire dev --live")
    server.kill()
