# Two web servers, each on a port that the scheduler picks. It runs until Ctrl-C:
#
#     yurt run examples/service.nomad.hcl

job "web" {
  group "site" {
    count = 2

    network {
      port "http" {}
    }

    service {
      name     = "site"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "server" {
      driver = "subprocess"

      config {
        module = "http.server"
        args   = ["--bind", "${NOMAD_IP_http}", "--directory", "local", "${NOMAD_PORT_http}"]
      }

      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
