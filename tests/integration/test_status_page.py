from math import nan

import pytest

from mahalo.incidents.routine import Familiar
from mahalo.incidents.signature import Match
from mahalo.model.result import Cause
from mahalo.observe.server import serve
from tests.observe.made_up import incident, monitor, outcome, report, storm
from tests.servers import wait_until
from tests.servers.browser import chromium, errors


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def page(browser):
    errors(browser)
    yield browser
    browser.get("about:blank")


def texts(page, selector):
    return page.execute_script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)


def shown(page, selector, text):
    return wait_until(lambda: any(text in found for found in texts(page, selector)), f"{text!r} in {selector}", 60)


def match(label):
    return Match(label=label, normal=False, incident="old", key="web-77", started=None, similarity=0.9)


def test_the_page_follows_an_incident_without_a_reload(page):
    watched, opened = monitor(), incident(similar=[match("disk degraded")])
    with serve(watched) as url:
        page.get(url)
        shown(page, "#state", "Waiting for records")

        watched(outcome(["web-1", "web-2", "web-3"], [40, 1, nan], incidents=[opened]))
        watched.report({"t[0]": report([opened], keys=3, warming=1, progress=0.25)})
        shown(page, "#open", "22 of 24 records")
        assert texts(page, "#open tr") == ["disk.await_ms48expected 4 to 9", "disk.iops300expected 700 to 900"]
        assert texts(page, "#open .related th") == ["disk.iops"]
        assert (texts(page, "#open q"), texts(page, "#open code")) == (["disk degraded"], [opened.id])
        assert texts(page, "#top tr") == ["web-140", "web-21"]
        assert texts(page, "#chart .warning text") == ["web-1"]
        assert shown(page, "#chart rect title", "web-2: 1")
        assert shown(page, "#tiles", "Keys warming125%")
        assert page.title == "(1) Mahalo: hosts"

        page.execute_script("getSelection().selectAllChildren(document.querySelector('#open code'))")
        watched.report({"t[0]": report([incident("web-2", peak=99), opened.model_copy(update={"records": 25})])})
        shown(page, "#open", "22 of 25 records")
        assert "".join(texts(page, "#open")).count("records alarmed") == 2
        assert page.execute_script("return getSelection().toString()") == opened.id

        watched(outcome([], [], incidents=[opened.revised(resolution="adopted")]))
        watched.report({})
        shown(page, "#recent", "adopted as normal")
        page.find_element("css selector", "#recent summary").click()
        watched.unready = lambda: "restoring state"
        shown(page, "#state", "Not ready: restoring state")
        assert page.find_element("css selector", "#recent table").is_displayed()
        assert texts(page, "#open") == ["None."]

        loaded = page.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
        assert {address[: len(url)] for address in loaded} == {url}
        assert errors(page) == []
    assert shown(page, "#state", "does not answer")


def test_users_text_stays_text_and_odd_numbers_break_nothing(page):
    text = '"></title><img src=x onerror="document.title=1">' + "x" * 200
    causes = [Cause(text, 1e300, 0, 0, False), Cause("b", 1e9 + 7, 1e9, 1e9 + 2, True), Cause("c", nan, 1, 1, False)]
    odd = incident(text, source=text, causes=causes, similar=[match(text)], started=None, latest=None)
    watched = monitor(name=text)
    watched(outcome([text], [1e200], incidents=[odd.revised(resolution="recovered", started=1e18)]))
    watched.report({text: report([odd, incident("quiet", kind="silence", causes=[])])})
    with serve(watched) as url:
        page.get(url)
        for selector in ("#name", "#top th", "#chart title", "#open h3", "#open th", "#open q", "#recent b"):
            shown(page, selector, text)
        assert shown(page, "#open tr", "1,000,000,007expected 1,000,000,000 to 1,000,000,002")
        assert texts(page, "img") == errors(page) == []
        assert page.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_a_finding_and_a_routine_are_put_in_words(page):
    causes = [Cause("flow", 5, 1, 9, False, "frozen"), Cause("untouched", 5, 1, 9, False)]
    familiar = incident(severity="info", causes=causes, familiar=Familiar(earlier=12, period=86400))
    watched = monitor()
    watched.report({"t[0]": report([familiar])})
    with serve(watched) as url:
        page.get(url)
        shown(page, "#open", "Familiar: like 12 earlier ones, daily at about 22:13.")
        assert texts(page, "#open tr") == ["flow5frozen; expected 1 to 9"]


def test_a_storm_shows_the_worst_and_counts_the_rest(page):
    with serve(storm(1200)) as url:
        page.get(url)
        shown(page, "#open", "And 1,100 less urgent ones.")
        assert texts(page, "#open h3")[:2] == ["host-1199", "host-1198"]


def test_a_conflict_of_settings_is_shown(page):
    watched = monitor()
    watched.conflict = lambda: "another member of the group differs in input.ignore"
    with serve(watched) as url:
        page.get(url)
        shown(page, "#state", "differs in input.ignore")


def test_a_problem_with_the_input_is_shown_as_text(page):
    watched = monitor()
    with serve(watched) as url:
        watched(outcome(["web-1"], [1]))
        watched.problems = {"spread": "keys such as '<b>web-1</b>' arrive in several partitions"}
        page.get(url)
        shown(page, "#problems", "<b>web-1</b>")
        shown(page, "#state", "The input has a problem")
        assert errors(page) == []
