"""`make test-browser`: the status page in Chromium. SCREENSHOTS names a folder for pictures of it."""

import os
import shutil

import pytest
from harness import Answer, Backend, eventually
from harness.billing import POLICY, Customer, completion
from playwright.async_api import async_playwright, expect

TOKEN = "open sesame"
MARKUP = "<img src=x onerror=alert(1)><b>Initech"


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1200, "height": 800}, locale="en-GB")
        page.faults, page.urls = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on(
            "dialog", lambda one: one.accept() if one.type == "confirm" else page.faults.append(one.message)
        )
        page.on("request", lambda request: page.urls.append(request.url))
        yield page
        await browser.close()
    assert not page.faults


async def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/{name}.png", full_page=True)


async def tab_to(page, target):
    for _ in range(60):
        if await target.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {target}")


async def test_an_operator_finds_a_refusal_and_mends_it_by_keyboard(stack, backend, page):
    backend.default = completion()
    gateway = await stack.up(POLICY, env={"RAGWEIR_ADMIN_TOKEN": TOKEN})
    acme = Customer(gateway, "acme")
    for number in [*range(12), *range(5)]:
        await acme.chat(number)
    backend.script(Answer(status=418))
    await Customer(gateway, MARKUP).chat()

    await page.goto(f"http://{gateway.admin}/")
    await expect(page.get_by_label("Admin token")).to_be_focused()
    for typed, shown in [("wrong", "That is not the token."), (TOKEN, "Redis answers.")]:
        await page.keyboard.press("Control+A")
        await page.keyboard.type(typed + "\n")
        await expect(page.get_by_text(shown)).to_be_visible()
    await expect(page.locator("#month")).to_contain_text("Requests18Hit rate31%Refused2", timeout=15000)
    await expect(page.locator("#uncached")).to_contain_text("Answer not storedstatus1")
    await expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    await expect(page.locator("#warnings")).to_contain_text("does not persist")
    assert await page.locator("#charts rect").count() >= 6
    assert await page.locator("main img, main b").count() == 0

    await tab_to(page, page.locator("#tenants").get_by_role("button", name="acme"))
    await page.keyboard.press("Enter")
    await expect(page.locator("#refusals")).to_contain_text("insufficient_quota")
    await picture(page, "desktop")
    await tab_to(page, page.locator("#change-limit select"))
    await page.keyboard.type("month")
    await page.keyboard.press("Tab")
    await page.keyboard.type("-3\n")
    await expect(page.locator("#change-limit [role=status]")).to_contain_text("not an amount")
    await page.keyboard.press("Control+A")
    await page.keyboard.type("2.50\n")
    await expect(page.locator("#limits")).to_contain_text("2.50 a month1.50")

    async def is_admitted():
        return (await acme.chat("more")).status == 200

    await eventually(is_admitted)
    key = (await acme.chat(0)).headers["ragweir-key"]
    await tab_to(page, page.locator("#purge select"))
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Tab")
    await page.keyboard.type(f"{key}\n")
    await expect(page.locator("#purge [role=status]")).to_have_text("Purged on every gateway.")
    assert [(await acme.chat(number)).outcome for number in (0, 1)] == ["miss", "hit"]

    await tab_to(page, page.get_by_label("Suspended"))
    await page.keyboard.press("Space")
    await page.keyboard.press("Enter")
    await expect(page.locator("#tenant-title")).to_have_text("Tenant acme, suspended")
    await expect(page.locator("#limits")).to_contain_text("2.50 a month")
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download usage").click()
    assert (await (await download.value).path()).read_text("utf-8").startswith("\ufeffday,tenant,")

    await page.set_viewport_size({"width": 360, "height": 740})
    await page.emulate_media(color_scheme="dark")
    await picture(page, "phone")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(url.removeprefix("blob:").startswith(f"http://{gateway.admin}/") for url in page.urls)
    gateway.process.stop()
    await expect(page.get_by_text("The bridge cannot be reached.")).to_be_visible(timeout=15000)


async def test_an_operator_finds_the_tenant_that_matters_and_gives_it_a_key(stack, backend, page):
    async with Backend(Answer(status=503)) as full:
        backends = {"east": {"url": f"http://{backend.address}"}, "west": {"url": f"http://{full.address}"}}
        prices = [{"model": "*", "input": 100, "cached_input": 10, "output": 1000}]
        rules = POLICY | {"backends": backends, "prices": prices, "user": {"header": "x-user"}}
        gateway = await stack.up(rules, backend="")
        answer = completion(prompt=400, model="big-one")
        answer.body["usage"]["prompt_tokens_details"] = {"cached_tokens": 300}
        backend.default = answer
        for name, questions in {"acme": 3, "globex": 12, "initech": 1, "umbrella": 5}.items():
            for number in [*range(questions), *range(questions // 2)]:
                await Customer(gateway, name).chat(number, headers={"x-user": ["ann", MARKUP][number % 2]})
        for number in [1, 1, 2, 3, 4, 5]:
            await Customer(gateway, "acme").chat(number, "trial")
        await Customer(gateway, "globex").rows(18)

        await page.goto(f"http://{gateway.admin}/")
        names = page.locator("#tenants button")
        await expect(names).to_have_text(["acme", "globex", "initech", "umbrella"], timeout=15000)
        await expect(page.locator("#budgets")).to_contain_text("globexmonthRefuses calls", timeout=15000)
        await expect(page.locator("#shadow")).to_contain_text("trial61", timeout=15000)
        await expect(page.locator("#backends")).to_contain_text("75%", timeout=15000)
        await page.get_by_label("Sort by").select_option("spend")
        await expect(names).to_have_text(["globex", "umbrella", "acme", "initech"], timeout=15000)
        await picture(page, "fleet")

    await page.get_by_label("Search").fill("LOB")
    await expect(names).to_have_text(["globex"])
    await names.click()
    await expect(page.locator("#models")).to_contain_text("big-one")
    await expect(page.locator("#users")).to_contain_text(MARKUP)
    assert await page.locator("main img, main b").count() == 0

    await page.get_by_label("Name of a new key").fill("laptop")
    await page.get_by_role("button", name="Issue key").click()
    await expect(page.locator("#issue-key [role=status]")).to_contain_text("rwk_")
    await picture(page, "tenant")
    assert [key["name"] for key in (await gateway.api("tenants/globex/keys"))["keys"]] == ["laptop"]
    await page.locator("#keys").get_by_role("button", name="Revoke").click()
    await expect(page.locator("#keys")).to_contain_text("No key has been issued.")
    assert (await gateway.api("tenants/globex/keys"))["keys"] == []
