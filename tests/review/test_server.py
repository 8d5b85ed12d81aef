import json
import logging
import signal
import socket
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import numpy as np
import pytest

from cohort_engine.review import Server
from cohort_engine.store import Store
from tests.helpers import command, small_cube


def fetch(url, place, body=None, headers=None):
    """`place` follows the token, unless it starts with a slash."""
    parts = urlsplit(url)
    assert parts.hostname == "127.0.0.1"
    connection = HTTPConnection(parts.netloc, timeout=60)
    path = place if place.startswith("/") else parts.path + place
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers or {})
    response = connection.getresponse()
    content = response.read()
    connection.close()
    return response.status, content, response.headers


def rejection(url, scan_id):
    seen = json.loads(fetch(url, f"api/scan?id={scan_id}")[1])["seen"]
    return {"scan_id": scan_id, "kind": "reject", "reason": "blink", "seen": seen, "n_records": 0}


def test_strangers_are_refused_and_the_token_is_never_logged(cohort, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    with Server(cohort) as server:
        url, order = server.url, rejection(server.url, "c0")
        parts = urlsplit(url)
        for place in ("/", "/page.js", "/api/queue", "/wrong/api/queue", f"{parts.path[:-2]}/"):
            assert fetch(url, place)[0] == 403
        assert fetch(url, "/api/correct", order)[0] == 403
        for headers in ({"Host": "127.0.0.1.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
            assert fetch(url, "api/correct", order, headers)[0] == 403
        for place in ("../server.py", "desk.py", "api/bscan?id=c0&image=0&number=-1"):
            assert fetch(url, place)[0] == 404
        assert fetch(url, "api/correct", order | {"kind": "export"})[0] == 400
        assert fetch(url, "api/correct", order | {"reason": ""})[:2] == (400, b"A rejection needs a reason.")
        with socket.create_connection((parts.hostname, parts.port), timeout=60) as stream:
            head = f"POST {parts.path}api/correct HTTP/1.1\r\nHost: {parts.netloc}\r\nContent-Length: 999999999\r\n\r\n"
            stream.sendall(head.encode())
            assert stream.recv(100).startswith(b"HTTP/1.1 400")
        monkeypatch.setattr(server.desk, "queue", lambda: 1 / 0)
        assert fetch(url, "api/queue")[0] == 500

        status, _, headers = fetch(url, "")
        assert (status, headers["Referrer-Policy"], headers["Cache-Control"]) == (200, "no-referrer", "no-store")
        assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "ZeroDivisionError" in caplog.text and parts.path.strip("/") not in caplog.text
    assert cohort.table("corrections").empty


def test_the_page_gets_scans_worst_first_but_no_covariate_or_path(cohort, measured):
    with Server(cohort, reviewer="R") as server:
        scan = fetch(server.url, "api/scan?id=c1")[1]
        query = urlencode({"id": "c1", "image": json.loads(scan)["image"], "number": 7})
        pixels = np.frombuffer(fetch(server.url, f"api/bscan?{query}")[1], np.uint8)
        np.testing.assert_array_equal(pixels, small_cube(1).image[7].ravel())
        answer = fetch(server.url, "api/correct", rejection(server.url, "c1"))[1]
        queue = fetch(server.url, "api/queue")[1]
    rows = {row[0]: dict(zip(json.loads(queue)["columns"], row, strict=True)) for row in json.loads(queue)["rows"]}
    assert (next(iter(rows)), rows["c1"]["review_verdict"]) == ("c2", "rejected")
    for private in ("MARKER-ARM", measured[0].path.parent.name + "/"):
        assert private.encode() not in scan + answer + queue
    assert cohort.query("select reviewed_by from features where qc = 'fail'").values.tolist() == [["R"]]


def test_a_verdict_does_not_overrule_one_that_its_reviewer_has_not_seen(cohort):
    with Server(cohort) as server:
        order = rejection(server.url, "c0") | {"kind": "accept"}
        cohort.corrections.reject("c0", "floater", by="another")
        status, message, _ = fetch(server.url, "api/correct", order)
        assert status == 400 and b"reviewed since you opened it" in message
    assert cohort.table("corrections").kind.tolist() == ["reject"]


def test_the_page_hides_masked_labels_and_reasons_that_tell(cohort, rerun):
    rerun(settings={"masked": ["arm", "visit", "prnfl_um"]})
    cohort.corrections.reject("c1", "given marker-arm by mistake", by="the data manager")
    with Server(cohort) as server:
        scan, queue = (fetch(server.url, place)[1] for place in ("api/scan?id=c1", "api/queue"))
    assert b"marker-arm" not in scan and b"baseline" not in scan + queue
    first, repeat = json.loads(scan)["siblings"]
    assert first["visit"] == repeat["visit"] and first["prnfl_um"] is None and first["ptrt_um"] > 0


def test_tables_from_before_corrections_are_published_again(cohort):
    tables = Store(cohort.path).tables
    latest = tables.latest()
    tables.publish({name: latest.read(name) for name in latest.files if "corrections" not in name}, after=latest)
    cohort.corrections.catch_up()
    assert cohort.table("corrections").empty and len(cohort.table("features")) == 3


def test_starting_mends_the_tables_after_a_crash(cohort):
    cohort.corrections.deferred().accept("c2")
    assert cohort.table("corrections").empty
    with Server(cohort):
        assert set(cohort.table("features").qc) == {"pass"}


@pytest.mark.slow
def test_the_command_publishes_when_it_is_stopped(cohort):
    with subprocess.Popen(command("review", cohort.path), stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert fetch(url, "api/correct", rejection(url, "c0"))[0] == 200
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
    assert cohort.table("features").qc.tolist() == ["fail", "pass", "review"]
