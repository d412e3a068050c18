import json

import pytest
from playwright.sync_api import expect

from tests.server import Server
from tests.services.browser import browser, console, facts, rows
from tests.services.support import eventually

__all__ = ["browser"]
pytestmark = pytest.mark.server


def test_jobs_are_listed_charted_and_edited(browser, tmp_path, site):
    site.pages["/"] = {"n": 7, "text": "<b>v2"}
    jobs = [
        {"product": "shop", "name": "home", "type": "url", "url": f"{site.url}/gone", "every": "1h", "public": True}
    ]
    (tmp_path / "jobs.yml").write_text(json.dumps({"jobs": [*jobs, {"product": "shop", "name": "broken"}]}))
    with (
        Server(tmp_path, SW_JOBS_FILE="jobs.yml", SW_JOBS_ALLOW_LOOPBACK="true") as server,
        console(browser, server, allowed=["status of 400", "favicon|status of 404"]) as page,
    ):
        eventually(lambda: server.get("/probe/api/url/shop/home")["health"] == 0)
        page.goto("#token=admin-of-tests")
        page.get_by_role("link", name="Jobs").click()
        assert rows(page, "jobs")[0]["Last error"].endswith(": status 404")
        assert rows(page, "refused")[0]["Job"] == "shop/broken"
        expect(page.locator(".days .bad")).not_to_have_count(0)

        page.get_by_role("button", name="New job").click()
        editor = page.get_by_role("dialog")
        editor.get_by_label("Type").select_option("json")
        settings = json.dumps({"url": site.url, "values": {"n": "n", "version": "text"}})
        for name, text in (("product", "shop"), ("name", "my users"), ("trigger", "1s"), ("keys", settings)):
            editor.locator(f"[name={name}]").fill(text)
        editor.get_by_role("button", name="Save").click()
        expect(editor.get_by_role("alert")).to_contain_text("at least 5s apart")
        editor.locator("[name=trigger]").fill("0 0 1 1 *")
        editor.get_by_role("button", name="Run now").click()
        assert facts(editor) == {"n": "7", "version": "<b>v2"}
        editor.get_by_role("button", name="Save").click()

        # The list behind the editor has that text too, and the editor that button.
        expect(page.get_by_role("button", name="Delete")).to_be_visible()
        expect(page.get_by_text("No runs yet")).to_be_visible()
        page.get_by_role("button", name="Run now").click()
        eventually(lambda: server.client.request("/probe/api/data/shop/my%20users")["data"])
        page.get_by_role("link", name="Month").click()
        expect(page.get_by_role("region", name="n", exact=True).locator("canvas")).to_be_visible()
        assert rows(page, "periods")[0]["Last values"] == "n = 7, version = <b>v2"

        page.get_by_role("button", name="Edit").click()
        editor.locator("[name=trigger]").fill("2h")
        editor.get_by_role("button", name="Save").click()
        expect(page.get_by_text("every 2 h")).to_be_visible()
        page.get_by_role("button", name="Delete").click()
        editor.get_by_role("button", name="Delete").click()
        assert [row["Job"] for row in rows(page, "jobs")] == ["shop/home"]

        page.goto("probe/api/chart/shop/home")
        page.get_by_label("year").click()
        expect(page.locator(".year rect").last).to_be_visible()
        expect(page.locator(".day")).to_be_hidden()
