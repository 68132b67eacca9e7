"""What the console shows of a cluster."""

from launched import launch
from playwright.sync_api import expect


def test_a_plan_shows_its_stages_and_the_nodes_page_a_lost_worker(visit, binary, tmp_path):
    with launch(binary, tmp_path, workers=2) as server:
        server.trino("CREATE TABLE t AS SELECT * FROM range(0, 1000) t (n)")
        server.trino("SELECT n % 7, sum(n) FROM t GROUP BY 1")
        one, two = server.workers
        with visit(f"http://127.0.0.1:{server.ports['http']}") as page:
            page.get_by_role("link", name="Queries").click()
            page.get_by_role("link", name="SELECT n % 7").click()
            for worker in server.workers:
                expect(page.locator(".plan .stage").first).to_contain_text(worker.address)

            page.get_by_role("link", name="Nodes").click()
            expect(page.locator(".figures")).to_contain_text("2 of 2")
            two.kill()
            rows = page.locator(".nodes tr")
            expect(rows.filter(has_text=two.address)).to_contain_text("is gone")
            expect(rows.filter(has_text=one.address)).to_contain_text("Active")
