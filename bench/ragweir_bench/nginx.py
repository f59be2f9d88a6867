"""nginx as the backend, and as a cache to compare with.

The stand-in backend of the tests is slower than Envoy, so it would set the pace of every row that reaches it.
"""

import grp
import itertools
import os
from collections import Counter

from rig.processes import Process, free_port
from rig.waiting import fetch, until

from ragweir_bench.lab import Backend, Lab, Subject
from ragweir_bench.traffic import ANSWER

# One process, so that its id is enough to pin it, to read its CPU time and to end it.
CONFIG = """
daemon off;
master_process off;
%(user)s
pid %(name)s.pid;
events { worker_connections 1000; }
http {
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path %(name)s-temp;
    proxy_temp_path %(name)s-temp;
    fastcgi_temp_path %(name)s-temp;
    scgi_temp_path %(name)s-temp;
    uwsgi_temp_path %(name)s-temp;
    %(http)s
}
"""
BACKEND = """
    server {
        listen %(address)s;
        default_type application/json;
        location / { return 200 '%(answer)s'; }
        location = /status { stub_status; }
    }
"""
CACHE = """
    proxy_cache_path answers-%(address)s keys_zone=answers:8m inactive=1d;
    open_file_cache max=600 inactive=1h;
    limit_req_zone $http_x_tenant_id zone=tenants:1m rate=1000000r/s;
    upstream backend { server %(backend)s; keepalive 64; }
    server {
        listen %(address)s;
        location = /ready { return 200 ready; }
        location / {
            limit_req zone=tenants burst=1000000 nodelay;
            proxy_pass http://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_cache answers;
            proxy_cache_methods POST;
            proxy_cache_key "$http_x_tenant_id $request_uri $request_body";
            proxy_cache_valid 200 1d;
        }
    }
"""


def start_nginx(lab: Lab, http: str, **values: str) -> tuple[Process, str]:
    port = free_port()
    name, address = f"nginx-{port}", f"127.0.0.1:{port}"
    # For root, nginx looks up a default group that some systems lack.
    user = f"user root {grp.getgrgid(0).gr_name};" if os.geteuid() == 0 else ""
    text = CONFIG % {"name": name, "user": user, "http": http % {"address": address, **values}}
    config = lab.launcher.write(f"{name}.conf", text)
    return lab.launcher.run("nginx", "-e", "stderr", "-p", config.parent, "-c", config), address


def start_backend(lab: Lab) -> Backend:
    def counters() -> Counter[str]:
        requests = int(fetch(f"http://{address}/status").splitlines()[2].split()[2])
        # nginx counts these reads as requests too.
        return Counter(backend=requests - next(status_reads))

    (process, address), status_reads = start_nginx(lab, BACKEND, answer=ANSWER), itertools.count(1)
    until("the backend answers", process.while_running(counters))
    return Backend(process, address, counters)


def proxy_cache(lab: Lab) -> Subject:
    backend = start_backend(lab)
    nginx, address = start_nginx(lab, CACHE, backend=backend.address)
    parts = {"gateway": nginx, "backend": backend.process}
    return Subject(address, parts, [lambda: nginx.await_page(f"http://{address}/ready")], backend.counters)
