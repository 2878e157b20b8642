# A web server that runs on a development agent as it is:
#
#     yurt agent -dev                  # in another terminal
#     yurt job run example.nomad.hcl
#     yurt service info example        # where it listens
#     yurt logs -job example
#     yurt job stop example

# Set it with -var greeting=..., with -var-file, or with NOMAD_VAR_greeting.
variable "greeting" {
  default = "Hello from Yurt"
}

job "example" {
  # A service runs until it is stopped. The other types are batch, system and sysbatch.
  type = "service"

  # The tasks of a group run together, on one node. Each copy of a group is an allocation.
  group "web" {
    count = 1

    # The scheduler picks a free port, and tells the task in NOMAD_PORT_http.
    network {
      port "http" {}
    }

    # A new version replaces one allocation at a time, and is rolled back if it does not become healthy.
    update {
      max_parallel     = 1
      min_healthy_time = "1s"
      auto_revert      = true
    }

    # Others can look it up by this name. It is healthy while the check passes.
    service {
      name     = "example"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "server" {
      # raw_exec runs a command as the agent's user, with no isolation.
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          echo "$GREETING" | tee local/index.html
          exec python3 -m http.server --directory local --bind "$NOMAD_IP_http" "$NOMAD_PORT_http"
        SCRIPT
        ]
      }

      env {
        GREETING = var.greeting
      }

      # What the scheduler sets aside for it, in MHz and MiB.
      resources {
        cpu    = 100
        memory = 64
      }
    }
  }
}
