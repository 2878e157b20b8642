# Launches a batch job every two seconds, until Ctrl-C:
#
#     yurt run examples/periodic.nomad.hcl

job "clock" {
  type = "batch"

  periodic {
    # Five fields are the usual cron. With seven, the first is seconds and the last is the year.
    crons            = ["*/2 * * * * * *"]
    time_zone        = "Europe/Lisbon"
    prohibit_overlap = true
  }

  task "tick" {
    driver = "raw_exec"

    config {
      command = "/bin/sh"
      args    = ["-c", "echo $NOMAD_JOB_ID ran at $(date +%T)"]
    }
  }
}
