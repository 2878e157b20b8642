# Runs hostpath.py on every node. Submit it from this folder, to an agent that runs as root.

variable "python" {
  description = "An interpreter that has yurt[csi]."
  default     = "python3"
}

variable "folder" {
  description = "Where the volumes are kept."
  default     = "/var/lib/yurt-hostpath"
}

job "hostpath" {
  type = "system"

  group "plugin" {
    task "plugin" {
      driver = "raw_exec"

      config {
        command = var.python
        args    = ["local/hostpath.py", var.folder, "${node.unique.id}"]
      }

      template {
        data            = file("hostpath.py")
        destination     = "local/hostpath.py"
        left_delimiter  = "<<<"
        right_delimiter = ">>>"
      }

      csi_plugin {
        id   = "hostpath"
        type = "monolith"
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
