from tests.servers import wait_until
from tests.servers.service import host_records
from tests.servers.webhook import Webhook

HOSTS = 40


def test_a_storm_is_one_page_across_a_restart_and_a_silent_fleet_is_another(deploy):
    with Webhook(status=202) as pager:
        deployment = deploy()
        options = 'group_wait = 2, min_severity = "warning"'  # A silence is only a warning.
        receiver = f'[{{format = "pagerduty", url = "{pager.url}", secret = "hush", {options}}}]'
        deployment.produce(host_records(310, HOSTS, faults=[(host, 300, 310) for host in range(HOSTS)]))
        member = deployment.start(MAHALO_NOTIFY=receiver)
        [page] = pager.wait(1)
        assert f"{HOSTS} keys" in page.json["payload"]["summary"]
        member.stop()

        member = deployment.start(MAHALO_NOTIFY=receiver, MAHALO_INCIDENT__SILENT_AFTER="3s").ready()
        deployment.produce(host_records(60, HOSTS, start=310))
        later = {each.json["event_action"]: each.json for each in pager.wait(3)[1:]}
        assert later["resolve"]["dedup_key"] == page.json["dedup_key"]
        assert later["trigger"]["payload"]["summary"].startswith(f"SILENT mahalo / {HOSTS} keys")
        wait_until(lambda: member.metric("mahalo_keys", "silent") == HOSTS, "the silent keys to be counted")

        deployment.produce(host_records(1, HOSTS, start=370))
        assert pager.wait(4)[3].json == later["resolve"] | {"dedup_key": later["trigger"]["dedup_key"]}
        assert "hush" not in member.log + member.get("/metrics")[1] + member.get("/")[1]
