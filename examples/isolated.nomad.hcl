# A task in a sandbox, which says what it can see from there. It needs bubblewrap:
#
#     yurt run examples/isolated.nomad.hcl

job "isolated" {
  type = "batch"

  group "tour" {
    task "look" {
      driver = "exec"

      config {
        command = "/bin/sh"
        args    = ["${NOMAD_TASK_DIR}/look.sh"]
      }

      template {
        destination = "local/look.sh"
        data        = <<-SCRIPT
          echo "I am $(id -un), with {{ env "NOMAD_MEMORY_LIMIT" }} MB"
          echo "folders:" /*
          echo "processes:" /proc/[0-9]*
          touch /usr/mine 2>/dev/null || echo "/usr is read-only"
        SCRIPT
      }

      resources {
        cpu    = 100
        memory = 32
      }
    }
  }
}
