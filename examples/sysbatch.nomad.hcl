# Runs once on every node, and ends:
#
#     yurt run -nodes 3 examples/sysbatch.nomad.hcl

job "survey" {
  type = "sysbatch"

  task "report" {
    driver = "raw_exec"

    config {
      command = "/bin/sh"
      args    = ["-c", "echo hello from ${node.unique.name}, which runs $(uname -s) on ${attr.cpu.numcores} cores"]
    }
  }
}
