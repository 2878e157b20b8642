# Each dispatch prints the notes so far, and adds one. The volume has one writer at a time, so they take turns.

job "notes" {
  type = "batch"

  parameterized {
    meta_required = ["note"]
  }

  group "notes" {
    volume "notes" {
      type            = "csi"
      source          = "notes"
      access_mode     = "single-node-writer"
      attachment_mode = "file-system"
    }

    task "add" {
      driver = "exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "touch /notes/all; cat /notes/all; echo \"$NOMAD_META_note\" >> /notes/all"]
      }

      volume_mount {
        volume      = "notes"
        destination = "/notes"
      }
    }
  }
}
