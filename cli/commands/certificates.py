"""`tls init`."""

import json
import shlex
from pathlib import Path

import click

from yurt.cli.flags import command, option
from yurt.cli.output import say

_NEXT_STEPS = """
In a server's config, and with client.pem and client-key.pem in a client's:

  tls {{
    http                   = true
    rpc                    = true
    verify_server_hostname = true
    verify_https_client    = true
    ca_file                = {}
    cert_file              = {}
    key_file               = {}
  }}

For the command line:

  export NOMAD_ADDR=https://127.0.0.1:4646
  export NOMAD_CACERT={}
  export NOMAD_CLIENT_CERT={}
  export NOMAD_CLIENT_KEY={}

ca-key.pem can sign new certificates. No agent needs it, so keep it elsewhere."""


@command()
@option("dir", "folder", type=click.Path(path_type=Path), default="tls", help="Where to put them, by default in tls.")
@option("region", default="global", metavar="NAME", help="The cluster's region, by default global.")
@option("host", "hosts", multiple=True, metavar="NAME|IP", help="Another name of the agents. May be repeated.")
@option("days", type=click.IntRange(1, 3650), default=365, metavar="N", help="How long they last, by default 365.")
def init(folder: Path, region: str, hosts: tuple[str, ...], days: int) -> None:
    """Make a certificate authority, and certificates for servers, clients and the command line.

    Only what the folder lacks is made, so to renew a certificate, delete it first.
    """
    from yurt.agent.certificates import make_certificates

    if not (made := make_certificates(folder, region, hosts, days)):
        say(f"{folder} already has every certificate")
        return
    for file in made:
        say(f"Wrote {file}")
    home = folder.resolve()
    in_config = (json.dumps(f"{home}/{name}.pem", ensure_ascii=False) for name in ("ca", "server", "server-key"))
    in_shell = (shlex.quote(f"{home}/{name}.pem") for name in ("ca", "cli", "cli-key"))
    say(_NEXT_STEPS.format(*in_config, *in_shell))
