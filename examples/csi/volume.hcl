id        = "notes"
name      = "notes"
type      = "csi"
plugin_id = "hostpath"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

secrets {
  key = "open sesame"
}
